package testkit

import (
	"fmt"
	"path/filepath"
	"testing"
)

// BenchmarkRetract takes back one of the 40 files of a first load, and syncs.
func BenchmarkRetract(b *testing.B) {
	for _, w := range []struct {
		name string
		workload
	}{{"orders", benchOrders("json")}, {"orders_csv", benchOrders("csv")}, {"customers", benchCustomers}} {
		b.Run(w.name, func(b *testing.B) {
			v := newVolume(b, w.workload, scaled(4_000_000))
			files, err := filepath.Glob(filepath.Join(v.dir, "landing", "*"))
			v.must(err)
			stream, file := "orders", "landing/"+filepath.Base(files[len(files)/2])
			if w.name == "customers" {
				stream = w.name
			}
			b.ReportMetric(repeat(func(int) float64 {
				load := v.firstLoad()
				_, seconds := v.ingest("retract", stream, "--file", file)
				return (seconds + v.sync()) / load
			}), "retract/load")
			v.want("SELECT count(*) FROM bronze."+stream, fmt.Sprint(v.total-scaled(100_000)))
			v.remove(file)
			v.check()
		})
	}
}
