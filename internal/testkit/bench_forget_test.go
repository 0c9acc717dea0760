package testkit

import (
	"fmt"
	"strings"
	"testing"
)

// BenchmarkForget erases 100 subjects, spread over all files, from an SCD 2 stream of 4 million events.
func BenchmarkForget(b *testing.B) {
	load := benchCustomers
	load.metadata = strings.Replace(load.metadata, "scd_type: 2,", "scd_type: 2, subjects: {customer: id},", 1)
	v := newVolume(b, load, scaled(4_000_000))
	var ids []string
	for i := range 100 {
		ids = append(ids, fmt.Sprint(i*(v.first/4)/100))
	}
	var loads []float64
	forgetting := repeat(func(int) float64 {
		loads = append(loads, v.firstLoad())
		_, seconds := v.ingest(append([]string{"forget", "customer"}, ids...)...)
		return seconds
	})
	v.want("SELECT count(*) FROM silver.customers WHERE id IN ("+strings.Join(ids, ",")+")", "0")
	v.ingest("verify")
	b.ReportMetric(median(loads), "first-load-s")
	b.ReportMetric(forgetting, "forget-s")
	b.ReportMetric(forgetting/median(loads), "forget/first-load")
}
