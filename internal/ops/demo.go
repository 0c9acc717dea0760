package ops

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"
)

// demoMetadata is a copy of metadata.example.yaml, which is out of go:embed's reach; a test keeps them equal.
//
//go:generate cp ../../metadata.example.yaml demo.yaml
//go:embed demo.yaml
var demoMetadata []byte

const (
	firstDays     = 7
	demoCustomers = 300
	ordersPerDay  = 2000
	// marker tells a demo's folder from one that must not be touched.
	marker = ".ingest-demo"
)

var (
	opening   = time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)
	countries = []string{"Germany", "Germany", "Germany", "Japan", "Japan", "Brazil", "Brazil", "Kenya", "Norway"}
	channels  = []string{"web", "web", "web", "app", "app", "store"}
	plans     = []string{"free", "plus", "pro"}
)

// ErrDemoInUse is the error for a folder that holds something other than a demo.
var ErrDemoInUse = errors.New("is not empty; name a new folder for the demo")

// LandDemo makes a demo in a new or empty folder, with a week of files. In a folder that has one, it lands
// one more day. It returns how many days there are.
func LandDemo(dir string) (days int, err error) {
	if _, err := os.Stat(filepath.Join(dir, marker)); err != nil {
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			return 0, fmt.Errorf("%s %w", dir, ErrDemoInUse)
		}
		if err := errors.Join(write(dir, marker, nil), write(dir, "metadata.yaml", demoMetadata)); err != nil {
			return 0, err
		}
	}
	landed, _ := os.ReadDir(filepath.Join(dir, "landing", "orders"))
	days = max(firstDays, len(landed)+1)
	for day := len(landed); day < days; day++ {
		random, date := rand.New(rand.NewPCG(uint64(day), 1)), opening.AddDate(0, 0, day)
		name := date.Format(time.DateOnly)
		err := errors.Join(
			write(dir, "landing/customers/"+name+".csv", customerChanges(random, day, date)),
			write(dir, "landing/orders/"+name+".json", demoOrders(random, day, date)),
		)
		if err != nil {
			return 0, err
		}
	}
	return days, nil
}

func write(dir, name string, content []byte) error {
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o666)
}

func pick(random *rand.Rand, from []string) string { return from[random.IntN(len(from))] }

func customerChanges(random *rand.Rand, day int, date time.Time) []byte {
	out := bytes.NewBufferString("customer_id,email,country,zip,plan,op,changed_at\n")
	for id := 1; id <= demoCustomers; id++ {
		at := date.Add(time.Duration(id) * time.Minute).Format(time.RFC3339)
		switch chance := random.IntN(100); {
		case day == 0 || chance < 5:
			fmt.Fprintf(out, "%d,customer%[1]d@example.com,%s,%05d,%s,upsert,%s\n", id, pick(random, countries), id*37, pick(random, plans), at)
		case chance == 5:
			fmt.Fprintf(out, "%d,,,,,delete,%s\n", id, at)
		}
	}
	return out.Bytes()
}

// demoOrders are mostly sound, with a few for each rule, and now and then a line cut short.
func demoOrders(random *rand.Rand, day int, date time.Time) []byte {
	var out bytes.Buffer
	for n := range ordersPerDay {
		quantity, channel := 1+random.IntN(4), pick(random, channels)
		cents := quantity * (500 + random.IntN(6000))
		switch chance := random.IntN(1000); {
		case chance < 8:
			cents = -cents
		case chance < 12:
			quantity = 0
		case chance < 15:
			quantity = 40
		case chance < 25:
			channel = "test"
		}
		line := fmt.Sprintf(`{"order_id":%d,"customer_id":%d,"channel":%q,"quantity":%d,"amount":%.2f,"ordered_at":%q}`,
			day*ordersPerDay+n+1, 1+random.IntN(demoCustomers), channel, quantity, float64(cents)/100,
			date.Add(time.Duration(n)*24*time.Hour/ordersPerDay).Format(time.RFC3339))
		if day%4 == 2 && n == ordersPerDay/2 {
			line = line[:len(line)/2]
		}
		out.WriteString(line + "\n")
	}
	return out.Bytes()
}
