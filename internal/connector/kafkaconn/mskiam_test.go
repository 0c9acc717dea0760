package kafkaconn

import "testing"

func TestMSKRegion(t *testing.T) {
	for broker, want := range map[string]string{
		"b-1.demo.abc123.c2.kafka.eu-west-1.amazonaws.com:9098":        "eu-west-1",
		"boot-abc123.c1.kafka-serverless.us-east-2.amazonaws.com:9098": "us-east-2",
		"b-1.demo.abc123.c2.kafka.cn-north-1.amazonaws.com.cn:9098":    "cn-north-1",
		"kafka.example.com:9098":                                       "",
	} {
		if got := mskRegion(broker); got != want {
			t.Errorf("%s: got %q", broker, got)
		}
	}
}
