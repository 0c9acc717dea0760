package httpapi

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const word = "s3cret-word"

func dump(r *http.Request) string {
	text, _ := httputil.DumpRequest(r, true)
	user, password, _ := r.BasicAuth()
	return string(text) + user + ":" + password
}

func TestCredentialsStayWithTheirOrigin(t *testing.T) {
	tokens := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"access_token":%q}`, word) })
	for name, c := range map[string]struct{ login, query, settings string }{
		"bearer":       {settings: `"token":"` + word + `"`},
		"basic":        {settings: `"username":"ann","password":"` + word + `"`},
		"in the URL":   {login: "ann:" + word + "@"},
		"header":       {settings: `"headers":{"X-Odd":"` + word + `"}`},
		"in the query": {query: "?api_key=" + word},
		"OAuth":        {settings: `"token_url":"` + tokens + `","client_id":"id"`},
	} {
		t.Run(name, func(t *testing.T) {
			var home string
			var refuse atomic.Bool
			foreign := serve(t, func(w http.ResponseWriter, r *http.Request) {
				if seen := dump(r); strings.Contains(seen, word) || r.Header.Get("Authorization") != "" {
					t.Errorf("another origin got:\n%s", seen)
				}
				if r.URL.Path == "/linked" {
					w.Header().Set("Link", "<"+home+"/redirect>; rel=next")
					fmt.Fprint(w, list(2))
				} else {
					fmt.Fprint(w, list(3))
				}
			})
			home = serve(t, func(w http.ResponseWriter, r *http.Request) {
				switch {
				case !strings.Contains(dump(r), word) || refuse.Load():
					http.Error(w, dump(r), http.StatusUnauthorized)
				case r.URL.Path == "/redirect":
					http.Redirect(w, r, foreign+"/moved?"+r.URL.RawQuery, http.StatusTemporaryRedirect)
				default:
					w.Header().Set("Link", "<"+foreign+"/linked?"+r.URL.RawQuery+">; rel=next")
					fmt.Fprint(w, list(1))
				}
			})
			s := newStream(t, strings.Replace(home, "://", "://"+c.login, 1)+"/x"+c.query, c.settings)
			stored := s.sync(1, 2, 3).Handed[0].Name + string(s.lake.At.Cursor)
			refuse.Store(true)
			if shown := s.fails("401", "check the credentials", "***"); strings.Contains(stored+shown, word) || strings.Contains(shown, "YW5uOn") {
				t.Errorf("the secret is in: %s %s", stored, shown)
			}
		})
	}
}

func TestOrigins(t *testing.T) {
	own, _ := url.Parse("http://a.test/x")
	secure, _ := url.Parse("https://a.test/x")
	for other, want := range map[string]bool{
		"http://A.test:80/": true, "https://a.test/": true, "http://a.test:81/": false, "http://b.a.test/": false,
	} {
		if parsed, _ := url.Parse(other); isOwn(own, parsed) != want {
			t.Errorf("%s: want %v", other, want)
		}
	}
	if isOwn(secure, own) {
		t.Error("credentials would go from https to http")
	}
}

func TestTokensAreRenewed(t *testing.T) {
	for _, asLogin := range []bool{false, true} {
		var issued, valid atomic.Int32
		tokens := serve(t, func(w http.ResponseWriter, r *http.Request) {
			secret := r.PostFormValue("client_secret")
			if asLogin {
				_, secret, _ = r.BasicAuth()
			}
			if secret != word || r.PostFormValue("grant_type") != "client_credentials" || r.PostFormValue("scope") != "a b" {
				http.Error(w, `{"error":"invalid_client"}`+secret, http.StatusUnauthorized)
				return
			}
			valid.Store(issued.Add(1))
			life := map[int32]float64{2: 1.5}[valid.Load()]
			fmt.Fprintf(w, `{"access_token":"token-%d","expires_in":%.9f}`, valid.Load(), life)
		})
		var refused atomic.Int32
		api := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != fmt.Sprint("Bearer token-", valid.Load()) {
				refused.Add(1)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			page := r.FormValue("page")
			if page == "1" || page == "2" { // the first token is revoked, and the second says that it expires
				valid.Store(0)
			}
			if page == "2" {
				time.Sleep(time.Second)
			}
			fmt.Fprint(w, map[string]string{"1": list(1), "2": list(2), "3": list(3), "4": "[]"}[page])
		})
		settings := `"paging":"page","scope":"a, b","token_url":"` + tokens + `","client_id":"id","client_secret":`
		newStream(t, api, settings+`"`+word+`"`).sync(1, 2, 3)
		if issued.Load() != 3 || refused.Load() != 1 {
			t.Errorf("%d tokens and %d refusals, want 3 and 1", issued.Load(), refused.Load())
		}
		if shown := newStream(t, api, settings+`"mistaken"`).fails("invalid_client", "client_secret"); strings.Contains(shown, "mistaken") {
			t.Errorf("the secret is in: %s", shown)
		}
	}
}

func TestTokenAnswers(t *testing.T) {
	api := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer for-b" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, list(1))
	})
	settings := func(tokens http.HandlerFunc) string {
		return `"client_id":"id","client_secret":"` + word + `","scope":"a","token_parameters":{"scope":"b"},` +
			`"token_url":"` + serve(t, tokens) + `"`
	}
	var tries atomic.Int32
	newStream(t, api, settings(func(w http.ResponseWriter, r *http.Request) {
		if _, _, isLogin := r.BasicAuth(); isLogin {
			t.Error("a busy server was taken for one that wants a login")
		} else if tries.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintf(w, `{"access_token":"for-%s","expires_in":"3599"}`, r.PostFormValue("scope"))
	})).sync(1)
	for _, answer := range []string{"<html>", "{}", `{"error":"` + word + ` is wrong"}`} {
		shown := newStream(t, api, settings(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, answer) })).fails("access_token")
		if strings.Contains(shown, word) {
			t.Errorf("the secret is in: %s", shown)
		}
	}
}

func TestTheClientSecretFollowsNoRedirect(t *testing.T) {
	foreign := serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("another origin got:\n%s", dump(r)) })
	tokens := serve(t, http.RedirectHandler(foreign, http.StatusTemporaryRedirect).ServeHTTP)
	newStream(t, tokens, `"client_id":"id","client_secret":"`+word+`","token_url":"`+tokens+`"`).fails("307", "token_url")
}

func TestTransientFaultsAreRetried(t *testing.T) {
	var tries atomic.Int32
	var limited time.Time
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch tries.Add(1) {
		case 1:
			limited = time.Now()
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		case 2:
			if waited := time.Since(limited); waited < time.Second {
				t.Errorf("it came back after %s", waited)
			}
			w.WriteHeader(http.StatusBadGateway)
		case 3:
			w.Header().Set("Content-Length", "99")
			fmt.Fprint(w, "v\nrecord-000009\n")
		default:
			fmt.Fprint(w, list(1))
		}
	})
	newStream(t, url, `"max_wait":"1s"`).sync(1)
}

func TestFaultsThatLast(t *testing.T) {
	for want, handle := range map[string]http.HandlerFunc{
		"503 Service Unavailable: busy (after 1 retries": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "busy", http.StatusServiceUnavailable)
		},
		"options.max_wait": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
			w.WriteHeader(http.StatusTooManyRequests)
		},
		"cut short": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "v\nrecord-000001\n")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		},
		"not the whole result": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusPartialContent) },
		"redirects more than":  http.RedirectHandler("/again", http.StatusFound).ServeHTTP,
	} {
		newStream(t, serve(t, handle), `"max_retries":1,"max_wait":"5ms"`).fails(want)
	}
	silent := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	newStream(t, silent, `"max_retries":0,"timeout":"50ms"`).fails("options.timeout")
}

func TestTLS(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, list(1)) }))
	defer server.Close()
	newStream(t, server.URL, "").fails("options.tls_ca")
	authority, _ := json.Marshal(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	newStream(t, server.URL, `"tls_ca":`+string(authority)).sync(1)
}
