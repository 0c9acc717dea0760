package testkit

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/engine"
	"ingest/internal/engine/duck"
	"ingest/internal/engine/sqlb"
	"ingest/internal/lake"
	"ingest/internal/lake/storage"
)

var soak = flag.Duration("soak", 10*time.Minute, "how long BenchmarkContinuous produces")

const (
	burst     = 50 // messages; with burstPace, 5,000 a second
	burstPace = 10 * time.Millisecond
)

// watcher follows a lake as another reader would.
type watcher struct {
	*benchWorkspace
	lake    *lake.Lake
	duck    *duck.DB
	version int64
	total   int
}

// inGold returns how many messages the gold table counts.
func (w *watcher) inGold() int {
	head, err := w.lake.Open(w.Context(), lake.Name{Layer: lake.Gold, Table: "by_kind"})
	w.must(err)
	if head.Batch == w.version {
		return w.total
	}
	session := w.lake.Session(w.duck.Session())
	defer session.Close()
	table, err := head.Table(w.Context(), lake.Target)
	w.must(err)
	rows, err := table.Query(w.Context(), session)
	w.must(err)
	row, err := engine.One(w.Context(), session, sqlb.F("SELECT sum(n) FROM ($1)", rows))
	w.must(err)
	w.version, w.total = head.Batch, int(row.Int(0))
	return w.total
}

func (w *watcher) liveFiles() (files float64) {
	names, err := w.lake.Names(w.Context(), lake.Bronze, lake.Silver, lake.Gold)
	w.must(err)
	for _, name := range names {
		head, err := w.lake.Open(w.Context(), name)
		w.must(err)
		for _, pin := range head.Tables {
			files += float64(pin.Files)
		}
	}
	return files
}

func residentMiB(pid int) float64 {
	var size, pages float64
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	_, _ = fmt.Sscan(string(text), &size, &pages)
	return pages * float64(os.Getpagesize()) / (1 << 20)
}

// BenchmarkContinuous measures the time from producing a message until gold counts it, and whether
// memory and live files stay flat: their peaks in the second and in the last quarter of the run.
func BenchmarkContinuous(b *testing.B) {
	broker := StartKafka(b)
	topic := broker.Topic("clicks", 1)
	w := &watcher{duck: duck.New(duck.Config{}), benchWorkspace: newBenchWorkspace(b, `
streams:
  - name: clicks
    source: `+broker.URL(topic)+`
    schedule: continuous
    expectations: [{name: known, expr: id >= 0, action: quarantine}]
    gold: [{name: by_kind, sql: "SELECT kind, count(*) AS n FROM silver.clicks GROUP BY kind"}]`)}
	defer w.duck.Close()
	w.lake = lake.NewReadOnly(storage.NewFolder(w.dir + "/lake"))
	serve := exec.Command(*binary, "-C", w.dir, "serve", "--listen", "127.0.0.1:0")
	w.must(serve.Start())
	defer func() { _ = serve.Process.Signal(syscall.SIGTERM); _ = serve.Wait() }()

	// Each burst is timed from when it was due, so a producer that falls behind hides nothing.
	bursts, start, client := int(*soak/burstPace), time.Now().Add(time.Second), broker.Client()
	due := func(n int) time.Time { return start.Add(time.Duration(n) * burstPace) }
	var producing sync.WaitGroup
	defer producing.Wait()
	producing.Go(func() {
		for n := 0; n < bursts && !b.Failed(); n++ {
			time.Sleep(time.Until(due(n)))
			for id := n * burst; id < (n+1)*burst; id++ {
				value := fmt.Sprintf(`{"id":%d,"kind":"k%d","page":"/p/%x/%s"}`, id, id%20, id*2654435761, strings.Repeat("x", 150))
				client.Produce(b.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}, nil)
			}
		}
	})
	var latencies []float64
	var memory, files [4]float64
	for tick := 0; len(latencies) < bursts; tick++ {
		time.Sleep(25 * time.Millisecond)
		for seen := w.inGold(); (len(latencies)+1)*burst <= seen; {
			latencies = append(latencies, time.Since(due(len(latencies))).Seconds())
		}
		if quarter := min(3, max(0, int(4*time.Since(start) / *soak))); tick%40 == 0 {
			memory[quarter], files[quarter] = max(memory[quarter], residentMiB(serve.Process.Pid)), max(files[quarter], w.liveFiles())
		}
		if time.Since(start) > *soak+2*time.Minute {
			b.Fatalf("gold has %d of %d messages", w.total, bursts*burst)
		}
	}
	w.want("SELECT count(DISTINCT id) || ' ' || count(*) FROM silver.clicks", fmt.Sprint(bursts*burst, bursts*burst))
	slices.Sort(latencies)
	b.ReportMetric(latencies[bursts/2], "p50-s")
	b.ReportMetric(latencies[bursts*99/100], "p99-s")
	b.ReportMetric(memory[1], "early-MiB")
	b.ReportMetric(memory[3], "late-MiB")
	b.ReportMetric(files[1], "early-files")
	b.ReportMetric(files[3], "late-files")
}
