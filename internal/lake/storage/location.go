package storage

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"ingest/internal/fault"
	"ingest/internal/metadata"
)

// Location is a place in a bucket, and how to reach it.
type Location struct {
	Scheme, Bucket string
	// Path is as it was typed, without its first slash. It is not percent-decoded.
	Path string

	params url.Values
	keys   keys
}

type keys struct{ id, secret, token string }

// BucketOptions are a stream's settings for reaching a bucket. They come before the URL's parameters.
type BucketOptions struct {
	Endpoint        string `option:"endpoint" doc:"The address of an S3-compatible server, such as https://s3.example.com."`
	Region          string `option:"region" doc:"The S3 bucket's region."`
	Profile         string `option:"profile" doc:"A profile in the AWS configuration files."`
	AccessKeyID     string `option:"access_key_id" secret:"true" doc:"An S3 access key, in place of the usual credential chain."`
	SecretAccessKey string `option:"secret_access_key" secret:"true" doc:"The access key's secret."`
	SessionToken    string `option:"session_token" secret:"true" doc:"The token of a temporary access key."`
}

// BucketSchemes are the kinds of bucket.
var BucketSchemes = []string{"s3", "gs", "azblob"}

// IsBucketURL reports whether a text names a place in a bucket.
func IsBucketURL(text string) bool {
	scheme, _, found := strings.Cut(text, "://")
	return found && slices.Contains(BucketSchemes, strings.ToLower(scheme))
}

var (
	// A question mark is part of a glob, unless a parameter follows it.
	queryStart = regexp.MustCompile(`\?\w+=`)
	bucketName = regexp.MustCompile(`^[\w$][\w.-]*$`)
)

// ParseLocation reads scheme://bucket/path?name=value. Its errors never quote what could be a credential.
func ParseLocation(text string, options BucketOptions) (Location, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	l := Location{Scheme: strings.ToLower(scheme), params: url.Values{}}
	if !IsBucketURL(text) {
		return l, errors.New("the URL of a bucket starts with s3://, gs:// or azblob://")
	}
	if at := queryStart.FindStringIndex(rest); at != nil {
		var err error
		if l.params, err = url.ParseQuery(rest[at[0]+1:]); err != nil {
			return l, fmt.Errorf("the parameters of the %s:// URL cannot be read; write them as ?name=value&name=value", l.Scheme)
		}
		rest = rest[:at[0]]
	}
	l.Bucket, l.Path, _ = strings.Cut(rest, "/")
	if !bucketName.MatchString(l.Bucket) {
		return Location{}, fmt.Errorf("write the URL as %s://bucket/folder: credentials come from the environment, "+
			"and a server's address goes in ?endpoint=", l.Scheme)
	}
	if err := l.apply(options); err != nil {
		return l, err
	}
	return l, l.checkParams()
}

func (l *Location) apply(o BucketOptions) error {
	if l.Scheme != "s3" && o != (BucketOptions{}) {
		return fmt.Errorf("the options endpoint, region, profile and access keys are for s3:// only; "+
			"%s:// takes its credentials from the environment", l.Scheme)
	}
	if (o.AccessKeyID == "") != (o.SecretAccessKey == "") || o.SessionToken != "" && o.AccessKeyID == "" {
		return metadata.OptionError{Name: "access_key_id", Message: "goes together with options.secret_access_key; set both or neither"}
	}
	l.keys = keys{o.AccessKeyID, o.SecretAccessKey, o.SessionToken}
	for name, value := range map[string]string{"endpoint": o.Endpoint, "region": o.Region, "profile": o.Profile} {
		if value != "" {
			l.params.Set(name, value)
		}
	}
	return nil
}

// ownParams are read here, whatever the scheme.
var ownParams = []string{"timeout", "cache_size"}

func (l Location) checkParams() error {
	known := slices.Concat(providers[l.Scheme].params, ownParams)
	for _, name := range slices.Sorted(maps.Keys(l.params)) {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%s: unknown parameter %q%s", l, name, fault.DidYouMean(name, known))
		}
	}
	if endpoint := l.params.Get("endpoint"); endpoint != "" {
		if err := checkEndpoint(endpoint); err != nil {
			return fmt.Errorf("%s: %w", l, err)
		}
	}
	if _, err := l.timeout(); err != nil {
		return err
	}
	_, err := l.cacheSize()
	return err
}

func checkEndpoint(endpoint string) error {
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return errors.New("write the endpoint as https://host:port or http://host:port, with no credentials in it")
	}
	return nil
}

// timeout is how long a request may make no progress.
func (l Location) timeout() (time.Duration, error) {
	if !l.params.Has("timeout") {
		return 30 * time.Second, nil
	}
	timeout, err := time.ParseDuration(l.params.Get("timeout"))
	if err != nil || timeout <= 0 {
		return 0, fmt.Errorf("%s: timeout must be a length of time, such as 30s", l)
	}
	return timeout, nil
}

func (l Location) cacheSize() (int64, error) {
	if !l.params.Has("cache_size") {
		return 10e9, nil
	}
	size, err := metadata.ParseSize(l.params.Get("cache_size"))
	if err != nil {
		return 0, fmt.Errorf("%s: cache_size: %w", l, err)
	}
	return int64(size), nil
}

// Near reads another URL. If that has no parameters and is of the same kind, it is reached as l is.
func (l Location) Near(text string) (Location, error) {
	other, err := ParseLocation(text, BucketOptions{})
	if err == nil && other.Scheme == l.Scheme && len(other.params) == 0 {
		other.params, other.keys = l.params, l.keys
	}
	return other, err
}

// URL returns the address of a key in the location's bucket, without parameters.
func (l Location) URL(key string) string { return l.Scheme + "://" + l.Bucket + "/" + key }

func (l Location) String() string { return l.URL(l.Path) }

// Folder returns the path as a prefix of keys: empty, or ending in one slash.
func (l Location) Folder() string {
	return strings.TrimPrefix(strings.Trim(l.Path, "/")+"/", "/")
}
