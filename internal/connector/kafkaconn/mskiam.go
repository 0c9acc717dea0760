package kafkaconn

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/segmentio/kafka-go/sasl"
)

// mskIAM logs in to Amazon MSK over OAUTHBEARER. Its token is a presigned URL for the action kafka-cluster:Connect,
// which the broker checks; nothing is sent to that URL from here.
func (o Options) mskIAM(address Address) sasl.Mechanism {
	load := sync.OnceValues(func() (aws.Config, error) {
		region := cmp.Or(o.AWSRegion, mskRegion(address.Brokers[0]))
		return config.LoadDefaultConfig(context.Background(), config.WithRegion(region), config.WithSharedConfigProfile(o.AWSProfile))
	})
	return bearer{token: func(ctx context.Context) (string, error) {
		settings, err := load()
		if err != nil {
			return "", refuse("cannot load the AWS settings: %v", err)
		}
		if settings.Region == "" {
			return "", refuse("its name does not tell its AWS region; set options.aws_region")
		}
		credentials, err := settings.Credentials.Retrieve(ctx)
		if err != nil { // not wrapped, so that a failure of a credentials service is not taken for the broker's
			return "", fmt.Errorf("no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or options.aws_profile, "+
				"or give this machine a role (%s)", err.Error())
		}
		return mskToken(ctx, credentials, settings.Region, o.ClientID)
	}}
}

// mskRegion returns the region in a broker's name, or "".
func mskRegion(broker string) string {
	match := regexp.MustCompile(`\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?:`).FindStringSubmatch(broker)
	if match == nil {
		return ""
	}
	return match[1]
}

func mskToken(ctx context.Context, credentials aws.Credentials, region, agent string) (string, error) {
	query := url.Values{"Action": {"kafka-cluster:Connect"}, "X-Amz-Expires": {"900"}}
	target := &url.URL{Scheme: "https", Host: "kafka." + region + ".amazonaws.com", Path: "/", RawQuery: query.Encode()}
	request := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{}}
	emptyBody := fmt.Sprintf("%x", sha256.Sum256(nil))
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, credentials, request, emptyBody, "kafka-cluster", region, time.Now())
	return base64.RawURLEncoding.EncodeToString([]byte(signed + "&User-Agent=" + url.QueryEscape(agent))), err
}
