package avro

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"ingest/internal/fault"
)

type fakeRegistry struct {
	*httptest.Server
	requests atomic.Int64
	down     atomic.Bool
}

func startRegistry(t *testing.T) *fakeRegistry {
	schemas := map[string]registrySchema{
		"/schemas/ids/1": {
			Text:       `{"type":"record","name":"Order","fields":[{"name":"to","type":"Address"},{"name":"zip","type":"Zip"}]}`,
			References: []reference{{"Address", "a/address", 2}, {"Zip", "zip", 1}},
		},
		"/subjects/a%2Faddress/versions/2": {
			Text: `{"type":"record","name":"Address","fields":[{"name":"zip","type":"Zip"}]}`, References: []reference{{"Zip", "zip", 1}},
		},
		"/subjects/zip/versions/1": {Text: `{"type":"enum","name":"Zip","symbols":["A","B"]}`},
		"/schemas/ids/2":           {Text: `{}`, Type: "JSON"},
		"/schemas/ids/3":           {Text: `syntax = "proto3";`, Type: "PROTOBUF"},
	}
	f := &fakeRegistry{}
	f.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.requests.Add(1)
		answer, found := schemas[r.URL.EscapedPath()]
		user, password, _ := r.BasicAuth()
		switch {
		case f.down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case user+":"+password != "ann:s3cret" && r.Header.Get("Authorization") != "Bearer t0ken":
			w.WriteHeader(http.StatusUnauthorized)
		case !found && strings.HasPrefix(r.URL.Path, "/schemas/ids/"):
			answer.ErrorCode = schemaNotFound
			fallthrough
		case !found:
			w.WriteHeader(http.StatusNotFound)
		}
		_ = json.NewEncoder(w).Encode(answer)
	}))
	t.Cleanup(f.Close)
	return f
}

func client(t *testing.T, options RegistryOptions) *Registry {
	t.Helper()
	c, err := NewRegistry(options, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return c
}

var order = []byte{0, 0, 0, 0, 1, 2, 0}

var byGUID = []byte("\x01 sixteen bytes, and more")

func TestDecodesWithReferencesFetchedOnce(t *testing.T) {
	server := startRegistry(t)
	c := client(t, RegistryOptions{URL: server.URL + "/", Username: "ann", Password: "s3cret"})
	for range 3 {
		datum, err := c.Decode(t.Context(), order)
		if err != nil || datum.Value.Fields[0].Value.Fields[0].Value.Text != "B" || datum.Value.Fields[1].Value.Text != "A" {
			t.Fatalf("got %+v, %v", datum, err)
		}
	}
	if n := server.requests.Load(); n != 3 {
		t.Errorf("%d requests for three schemas", n)
	}
	if datum, err := c.Decode(t.Context(), []byte("\x00\x00\x00\x00\x02{}")); err != nil || string(datum.JSON) != "{}" {
		t.Errorf("JSON Schema: %+v, %v", datum, err)
	}
}

func TestOnlyTheMessagesOwnFaultsAreMalformed(t *testing.T) {
	server := startRegistry(t)
	c := client(t, RegistryOptions{URL: server.URL, Token: "t0ken"})
	const id = "\x00\x00\x00\x00"
	for _, data := range []string{"", "{}", id + "\x01\x02", id + "\x09x", "\x00\xff\xff\xff\xffx", id + "\x03x", string(byGUID)} {
		if _, err := c.Decode(t.Context(), []byte(data)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%q: %v", data, err)
		}
	}
	gone := httptest.NewServer(nil)
	gone.Close()
	for want, options := range map[string]RegistryOptions{
		"refused the login":             {URL: strings.Replace(server.URL, "://", "://ann:s3cret2@", 1)},
		"check options.schema_registry": {URL: server.URL + "/wrong", Token: "t0ken"},
		"connection refused":            {URL: gone.URL},
	} {
		_, err := client(t, options).Decode(t.Context(), order)
		if err == nil || errors.Is(err, ErrMalformed) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") ||
			fault.IsTransient(err) != (want == "connection refused") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	if _, err := client(t, RegistryOptions{URL: server.URL + "/wrong", Token: "t0ken"}).Decode(t.Context(), byGUID); err == nil ||
		errors.Is(err, ErrMalformed) {
		t.Errorf("a GUID at a wrong URL: %v", err)
	}
	if _, err := client(t, RegistryOptions{URL: gone.URL + "," + server.URL, Token: "t0ken"}).Decode(t.Context(), order); err != nil {
		t.Errorf("with a second server: %v", err)
	}
}

func TestAnOutagePasses(t *testing.T) {
	server := startRegistry(t)
	c := client(t, RegistryOptions{URL: server.URL, Token: "t0ken"})
	server.down.Store(true)
	if _, err := c.Decode(t.Context(), order); !fault.IsTransient(err) || errors.Is(err, ErrMalformed) {
		t.Fatalf("while down: %v", err)
	}
	server.down.Store(false)
	if _, err := c.Decode(t.Context(), order); err != nil {
		t.Fatal(err)
	}
}
