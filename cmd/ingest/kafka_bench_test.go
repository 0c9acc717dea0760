package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"

	"ingest/internal/testkit"
)

// BenchmarkKafkaToBronze reports the time to load a topic, over the sum of a bare fetch of it and a load of
// the same records from files. The aim is at most 1.5.
func BenchmarkKafkaToBronze(b *testing.B) {
	const messages, partitions, size = 1_000_000, 4, 200
	broker := testkit.StartKafka(b)
	topic, landing, random := broker.Topic("bench", partitions), newRig(b, ""), rand.New(rand.NewPCG(6, 6))
	for partition := range int32(partitions) {
		values := make([]string, messages/partitions)
		for i := range values {
			head := fmt.Sprintf(`{"id":%d,"customer":"c%06d","amount":%d.%02d,"paid":%t,"at":"2026-03-01T12:%02d:%02dZ","token":"%016x","note":"`,
				i*partitions+int(partition), random.IntN(1e6), random.IntN(1000), random.IntN(100), i%2 == 0, i/60%60, i%60, random.Uint64())
			values[i] = head + strings.Repeat("n", size-len(head)-2) + `"}`
		}
		broker.Produce(topic, partition, values...)
		landing.write(fmt.Sprintf("in/%d.json", partition), strings.Join(values, "\n")+"\n")
	}
	load := func(source string) time.Duration {
		r, start := newRig(b, "streams: [{name: t, template: raw, source: '"+source+"'}]"), time.Now()
		r.run(0, "sync")
		elapsed := time.Since(start)
		r.want("SELECT count(DISTINCT id) FROM bronze.t", fmt.Sprint(messages))
		return elapsed
	}
	var fetching, fromFiles, fromKafka time.Duration
	for b.Loop() {
		var group errgroup.Group
		start := time.Now()
		for partition := range partitions {
			group.Go(func() error { return bareFetch(b, broker.Address, topic, partition, messages/partitions) })
		}
		landing.must(group.Wait())
		fetching += time.Since(start)
		fromFiles += load(landing.path("in"))
		fromKafka += load(broker.URL(topic))
	}
	b.ReportMetric(fetching.Seconds()/float64(b.N), "fetch-s")
	b.ReportMetric(fromFiles.Seconds()/float64(b.N), "files-s")
	b.ReportMetric(fromKafka.Seconds()/float64(b.N), "kafka-s")
	b.ReportMetric(float64(fromKafka)/float64(fetching+fromFiles), "ratio")
}

// bareFetch reads a partition's messages, and throws them away.
func bareFetch(b *testing.B, address, topic string, partition, count int) error {
	conn, err := kafka.DialLeader(b.Context(), "tcp", address, topic, partition)
	if err != nil {
		return err
	}
	defer conn.Close()
	for value := make([]byte, 1024); count > 0; {
		batch := conn.ReadBatch(1, 4<<20)
		for _, err = batch.Read(value); err == nil; _, err = batch.Read(value) {
			count--
		}
		if closed := batch.Close(); closed != nil || !errors.Is(err, io.EOF) {
			return errors.Join(err, closed)
		}
	}
	return nil
}
