package secret

import (
	"encoding/json"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const awkward = `p@ss/w:rd "#1?`

func TestASecretReachesItsPlaceAndNoMessage(t *testing.T) {
	t.Setenv("PASSWORD", awkward)
	vault := New(t.TempDir())
	resolved, err := vault.Resolve("postgres://app:${env:PASSWORD}@db/shop")
	if err != nil {
		t.Fatal(err)
	}
	address, err := url.Parse(resolved)
	if err != nil {
		t.Fatal(err)
	}
	if password, _ := address.User.Password(); password != awkward || address.Host != "db" {
		t.Errorf("got the password %q at %q", password, address.Host)
	}
	quoted, _ := json.Marshal(awkward)
	for _, message := range []string{
		"cannot reach " + resolved, "refused: " + awkward, url.QueryEscape(awkward), address.String(), string(quoted),
	} {
		if scrubbed := vault.Scrub(message); strings.Contains(scrubbed, "rd") {
			t.Errorf("%s shows the secret", scrubbed)
		}
	}
}

func TestASecretFromAFileStaysOneJSONString(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "token"), []byte(awkward+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	raw, err := New(dir).ResolveJSON(json.RawMessage(`{"auth": "Bearer ${file:token}"}`))
	var got map[string]string
	if err != nil || json.Unmarshal(raw, &got) != nil || got["auth"] != "Bearer "+awkward {
		t.Errorf("got %s, %v", raw, err)
	}
}

func TestAMissingSecretIsNamed(t *testing.T) {
	for _, text := range []string{"${env:INGEST_NOT_SET}", "${file:absent}"} {
		if _, err := New(t.TempDir()).Resolve(text); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

func TestMask(t *testing.T) {
	for text, want := range map[string]string{
		"postgres://u:a/b@db/shop":                            "postgres://u:***@db/shop",
		"https://api:8443/x?key=k&client_secret=s&sort_key=n": "https://api:8443/x?key=***&client_secret=***&sort_key=n",
		"postgres://u:two words@db/shop":                      "postgres://u:***@db/shop",
		"postgres://u:12/34@db/shop":                          "postgres://u:***@db/shop",
		"postgres:/u:pw@db/shop":                              "postgres:/u:***@db/shop",
		"postgres://db:5432/shop?user=a@b":                    "postgres://db:5432/shop?user=a@b",
		"kafka://k:9092 refused the user a@b":                 "kafka://k:9092 refused the user a@b",
		"postgres://db:5432: no role a@b":                     "postgres://db:5432: no role a@b",
		"mysql://app:a@b@db/shop":                             "mysql://app:***@db/shop",
		"mysql://app:${env:P}@db/shop":                        "mysql://app:${env:P}@db/shop",
		"https://api/x?page=2&api_key=k&a=b":                  "https://api/x?page=2&api_key=***&a=b",
		"host=db user=u password='a b' dbname=shop":           "host=db user=u password=*** dbname=shop",
		"Server=db;User Id=u;Password=pw;Database=shop":       "Server=db;User Id=u;Password=***;Database=shop",
		"host=db password=${env:P}":                           "host=db password=${env:P}",
		"the source u:p@ss@tcp(db:3306)/shop is missing":      "the source u:***@tcp(db:3306)/shop is missing",
		"SELECT id FROM t WHERE password=old":                 "SELECT id FROM t WHERE password=old",
		"https://api:8443/users/a@b":                          "https://api:8443/users/a@b",
	} {
		if got := Mask(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
