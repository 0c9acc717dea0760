package main

import (
	"database/sql"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"ingest/internal/testkit"
)

// says runs a command, and wants some words in its output.
func says(t *testing.T, dir string, args []string, words ...string) string {
	t.Helper()
	command := ingestIn(dir, args...)
	command.Env = append(command.Environ(), "HOME="+dir)
	output, _ := command.CombinedOutput()
	for _, word := range words {
		if !strings.Contains(string(output), word) {
			t.Fatalf("%q: no %q in:\n%s", args, word, output)
		}
	}
	return string(output)
}

func TestAddAndSyncFromSFTP(t *testing.T) {
	t.Parallel()
	dir, server := t.TempDir(), testkit.StartSFTP(t)
	block, err := ssh.MarshalPrivateKey(server.PrivateKey, "")
	if err != nil {
		t.Fatal(err)
	}
	place(t, dir, "key", string(pem.EncodeToMemory(block)))
	place(t, server.Home, "orders_2026.csv", "id,city\n1,Oslo\n2,Li")
	if err := os.Chmod(filepath.Join(server.Home, "orders_2026.csv"), 0o644); err != nil {
		t.Fatal(err)
	}
	hostKey := ssh.FingerprintSHA256(server.HostKeys[0])
	add := []string{"add", "sftp://" + server.User + "@" + server.Address + "/~/*.csv", "--name", "orders", "-o", "private_key=${file:key}"}
	says(t, dir, add, "set options.host_key to "+hostKey)
	says(t, dir, append(add, "-o", "host_key="+hostKey, "--write"), "Oslo", "format: csv")
	says(t, dir, []string{"sync"})
	place(t, server.Home, "orders_2026.csv", "id,city\n1,Oslo\n2,Lima\n") // the upload had paused
	says(t, dir, []string{"sync"})
	const query = "SELECT string_agg(city, '+' ORDER BY id) || ' from ' || min(_source_file) FROM bronze.orders"
	says(t, dir, []string{"query", query}, "Oslo+Lima from sftp://"+server.Address+"/")
}

func TestAddAndSyncFromGraphQL(t *testing.T) {
	t.Parallel()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body struct{ Variables struct{ After, Shop string } }
		_ = json.NewDecoder(r.Body).Decode(&body)
		const page = `{"data":{"shop":{"orders":{"nodes":[{"id":%d,"city":%q}],"pageInfo":{"hasNextPage":%t,"endCursor":"next"}}}}}`
		switch {
		case body.Variables.Shop == `the "closed" shop`:
			fmt.Fprintf(w, `{"data":{"shop":null},"errors":[{"message":%q}]}`, "no access to "+body.Variables.Shop)
		case body.Variables.After == "":
			fmt.Fprintf(w, page, 1, "Oslo", true)
		default:
			fmt.Fprintf(w, page, 2, "Lima", false)
		}
	}))
	defer api.Close()
	dir := t.TempDir()
	const query = `query($after: String) {shop {orders(after: $after) {nodes {id city} pageInfo {hasNextPage endCursor}}}}`
	says(t, dir, []string{"add", api.URL + "/graphql", "-o", "body.query=" + query}, "records_path: data.shop.orders.nodes", "Oslo")
	place(t, dir, "shop", "the open shop")
	place(t, dir, "metadata.yaml", `streams:
  - name: orders
    source: `+api.URL+`
    options:
      records_path: data.shop.orders.nodes
      body:
        variables: {shop: "${file:shop}", after: null}
        query: |
          `+query)
	says(t, dir, []string{"sync"})
	place(t, dir, "shop", `the "closed" shop`)
	if output := says(t, dir, []string{"sync"}, "no access to"); strings.Contains(output, "closed") {
		t.Errorf("a secret is in:\n%s", output)
	}
	says(t, dir, []string{"query", "SELECT string_agg(city, '+' ORDER BY id) FROM silver.orders"}, "Oslo+Lima")
}

func TestLineageTellsTablesApart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	address, events := receiver(t)
	db, err := sql.Open("sqlite3", filepath.Join(dir, "app.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if _, err := db.Exec("CREATE TABLE orders AS SELECT 1 AS id; CREATE TABLE users AS SELECT 2 AS id"); err != nil {
		t.Fatal(err)
	}
	place(t, dir, "url", "sqlite://app.db")
	place(t, dir, "metadata.yaml", "openlineage: "+address+`
streams:
  - {name: a, source: "sqlite://app.db", options: {table: orders}}
  - {name: b, source: "${file:url}", options: {table: users}}
  - {name: c, template: sink, source: silver.a, target: "sqlite://out.db"}`)
	output := says(t, dir, []string{"sync"})
	for _, dataset := range []string{`/app.db","name":"orders"`, `/app.db","name":"users"`, `/out.db","name":"a"`} {
		if !strings.Contains(events.String(), dataset) {
			t.Errorf("no %s in:\n%s\n%s", dataset, events, output)
		}
	}
}
