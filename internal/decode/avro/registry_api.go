package avro

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"

	"ingest/internal/connector"
	"ingest/internal/fault"
)

// RegistryOptions say how to reach a registry.
type RegistryOptions struct {
	URL      string `option:"schema_registry" doc:"The URL of a Confluent-style schema registry, or several with commas between."`
	Username string `option:"schema_registry_username" doc:"Its user, or API key."`
	Password string `option:"schema_registry_password" secret:"true" doc:"Its password, or API secret."`
	Token    string `option:"schema_registry_token" secret:"true" doc:"A bearer token, in place of those."`
	CA       string `option:"schema_registry_ca" doc:"The authority that signed its certificate: a path, or PEM text."`
	Cert     string `option:"schema_registry_cert" doc:"A client certificate: a path, or PEM text."`
	Key      string `option:"schema_registry_key" secret:"true" doc:"Its private key: a path, or PEM text from a secret."`
}

type registrySchema struct {
	Text       string      `json:"schema"`
	Type       string      `json:"schemaType"`
	References []reference `json:"references"`
	ErrorCode  int         `json:"error_code"`
	// isAbsent is set for any 404.
	isAbsent bool
}

type reference struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int    `json:"version"`
}

const (
	// schemaNotFound tells a missing schema from the 404 of a wrong URL.
	schemaNotFound = 40403
	maxAnswer      = 16 << 20
)

type api struct {
	options RegistryOptions
	servers []*url.URL
	tls     connector.TLSFiles
	http    *http.Client
}

func newAPI(o RegistryOptions, dir string) (*api, error) {
	a := &api{options: o, tls: connector.TLSFiles{Prefix: "schema_registry_", CA: o.CA, Cert: o.Cert, Key: o.Key}}
	for text := range strings.SplitSeq(o.URL, ",") {
		server, err := url.Parse(strings.TrimRight(strings.TrimSpace(text), "/"))
		if err != nil || server.Host == "" || server.Scheme != "http" && server.Scheme != "https" {
			return nil, errors.New("options.schema_registry must be a URL like https://host:8081")
		}
		password, _ := server.User.Password()
		a.options.Username, a.options.Password = cmp.Or(a.options.Username, server.User.Username()), cmp.Or(a.options.Password, password)
		server.User, server.RawQuery, server.Fragment = nil, "", ""
		a.servers = append(a.servers, server)
	}
	config, err := a.tls.Load(dir)
	// Requests are rare, so no connection is kept, and a client needs no Close.
	a.http = &http.Client{Timeout: 15 * time.Second, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true,
	}}
	return a, err
}

func (a *api) byID(ctx context.Context, id schemaID) (found registrySchema, exists bool, err error) {
	if id.number > math.MaxInt32 { // ids are signed, and a registry answers others with a bare 404
		return registrySchema{}, false, nil
	}
	path := "/schemas/ids/"
	if id.isGUID {
		path = "/schemas/guids/"
	}
	found, err = a.get(ctx, path+id.String())
	if found.ErrorCode == schemaNotFound {
		return found, false, nil
	}
	// An older registry has no GUIDs, and garbage can look like one. That is so if it answers for a number, as no wrong URL does.
	if id.isGUID && found.isAbsent {
		_, _, err = a.byID(ctx, schemaID{})
		return found, false, err
	}
	return found, true, err
}

func (a *api) byReference(ctx context.Context, ref reference) (registrySchema, error) {
	return a.get(ctx, fmt.Sprintf("/subjects/%s/versions/%d?deleted=true", url.PathEscape(ref.Subject), ref.Version))
}

func (a *api) get(ctx context.Context, path string) (found registrySchema, err error) {
	err = fault.Operation.Do(ctx, func() (err error) {
		for _, server := range a.servers {
			if found, err = a.ask(ctx, server.String()+path); err == nil {
				return nil
			}
			err = fmt.Errorf("schema registry %s: %w", server, err)
			if !fault.IsTransient(err) {
				break
			}
		}
		return err
	})
	return found, err
}

func (a *api) ask(ctx context.Context, address string) (found registrySchema, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return found, err
	}
	request.Header.Set("Accept", "application/vnd.schemaregistry.v1+json, application/json")
	if a.options.Token != "" {
		request.Header.Set("Authorization", "Bearer "+a.options.Token)
	} else if a.options.Username != "" {
		request.SetBasicAuth(a.options.Username, a.options.Password)
	}
	response, err := a.http.Do(request)
	if explained := a.tls.Explain(err); explained != nil {
		return found, fault.Final(explained)
	} else if err != nil {
		return found, fault.Transient(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err != nil {
		return found, fault.Transient(err)
	}
	notJSON := json.Unmarshal(body, &found)
	found.isAbsent = response.StatusCode == http.StatusNotFound
	switch status := response.StatusCode; {
	case status == http.StatusOK && notJSON == nil && found.Text != "":
		return found, nil
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return registrySchema{}, fmt.Errorf("it refused the login (%s); check options.schema_registry_username and "+
			"options.schema_registry_password, or options.schema_registry_token", response.Status)
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout:
		return registrySchema{}, fault.Transient(fmt.Errorf("it answered %s", response.Status))
	}
	return found, fmt.Errorf("it answered %s, and no schema, to %s; check options.schema_registry", response.Status, request.URL.Path)
}
