package decode

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"ingest/sources"
)

const (
	orderJSON = `{"order_id":%d,"customer_id":%d,"sku":"SKU-%d","channel":"%s","quantity":%d,"amount":%v,` +
		`"event_ts":"%s","note":"%016x%016x"}` + "\n"
	orderCSV  = "%d,%d,SKU-%d,%s,%d,%v,%s,%016x%016x\n"
	orderHead = "order_id,customer_id,sku,channel,quantity,amount,event_ts,note\n"
)

func orders(format string, rows int) string {
	random, start := rand.New(rand.NewPCG(1, 1)), time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	var out strings.Builder
	for i := range rows {
		at := start.Add(time.Duration(i) * time.Second).Format(time.RFC3339)
		fmt.Fprintf(&out, format, i, random.IntN(200_000), random.IntN(5000), []string{"web", "ios", "android", "store"}[random.IntN(4)],
			random.IntN(5)+1, float64(random.IntN(50_000))/100, at, random.Uint64(), random.Uint64())
	}
	return out.String()
}

// cpuSeconds gives a measure that other work on the machine does not change.
func cpuSeconds() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it cannot fail for this process
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func benchmarkBatch(b *testing.B, bytes int, rows int64, fill func(*Batch) error) {
	b.SetBytes(int64(bytes))
	b.ReportAllocs()
	scratch := b.TempDir() + "/scratch"
	start := cpuSeconds()
	defer func() { b.ReportMetric(float64(bytes*b.N)/1e6/(cpuSeconds()-start), "MB/cpu-s") }()
	for b.Loop() {
		batch, err := New(Config{Scratch: func() (string, error) { return scratch, os.MkdirAll(scratch, 0o755) }})
		if err == nil {
			err = fill(batch)
		}
		if err != nil {
			b.Fatal(err)
		}
		if result, err := batch.Finish(b.Context()); err != nil || result.Rows != rows {
			b.Fatal(result.Rows, err)
		}
		if batch.scratch != "" {
			os.RemoveAll(scratch)
		}
	}
}

// BenchmarkFiles measures the decoder alone. Run it with -cpu 1 for the speed of one core.
func BenchmarkFiles(b *testing.B) {
	const rows = 100_000
	s, lines, cells := newStream(b, ""), orders(orderJSON, rows), orders(orderCSV, rows)
	columns := strings.Fields("a bigint b int c text d text e int f decimal(12,2) g timestamp h text")
	for _, c := range []struct {
		file sources.File
		rows int64
	}{
		{s.file("clean.json", lines), rows},
		{s.file("clean.csv", orderHead+cells), rows},
		{declare(s.file("declared.csv", cells), "csv", columns...), rows},
		{s.file("array.json", "["+strings.ReplaceAll(lines, "\n", ",\n")+"]"), rows},
		{s.file("rewritten.json", lines+"broken\n"), rows},
		{s.file("rewritten.csv", "Title\n\n"+orderHead+cells), rows},
		{s.file("small.csv", orderHead+orders(orderCSV, 100)), 100},
	} {
		b.Run(c.file.Name, func(b *testing.B) {
			info, _ := os.Stat(c.file.Path)
			benchmarkBatch(b, int(info.Size()), c.rows, func(batch *Batch) error {
				_, err := batch.Files(b.Context(), []sources.File{c.file})
				return err
			})
		})
	}
}

func BenchmarkMessages(b *testing.B) {
	const rows = 200_000
	all := []byte(orders(orderJSON, rows))
	lines, now := bytes.Split(all, []byte("\n"))[:rows], time.Now()
	benchmarkBatch(b, len(all), rows, func(batch *Batch) (err error) {
		for i := 0; i < rows && err == nil; i++ {
			err = batch.Message(b.Context(), sources.Message{Topic: "orders", Offset: int64(i), Time: now, Value: lines[i]})
		}
		return err
	})
}
