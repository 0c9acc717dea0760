package storage

import (
	"context"
	"errors"
	"strconv"
	"strings"

	gcs "cloud.google.com/go/storage"
	"gocloud.dev/blob"
	"gocloud.dev/blob/gcsblob"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
)

// An object's tag is its generation.
func init() {
	providers[gcsblob.Scheme] = &provider{
		params: []string{"endpoint", "anonymous"},
		open:   openGoogle,
		answer: func(err error) (answer, bool) {
			api, found := errors.AsType[*googleapi.Error](err)
			if !found {
				return answer{}, false
			}
			noBucket := strings.Contains(api.Message+api.Body, "bucket does not exist")
			return answer{status: api.Code, message: api.Message, noBucket: noBucket}, true
		},
		listedTag: func(listed *blob.ListObject) string {
			var object gcs.ObjectAttrs
			listed.As(&object)
			return strconv.FormatInt(object.Generation, 10)
		},
		readTag: func(reader *blob.Reader) string {
			if content := (*gcs.Reader)(nil); reader.As(&content) {
				return strconv.FormatInt(content.Attrs.Generation, 10)
			}
			return ""
		},
		onlyIf: func(as func(any) bool, tag string) {
			generation, _ := strconv.ParseInt(tag, 10, 64)
			if object := (**gcs.ObjectHandle)(nil); as(&object) {
				*object = (*object).If(gcs.Conditions{GenerationMatch: generation})
			}
		},
		writeBuffer: -1, // one streamed request: in chunks, each write would take a buffer of 16 MB
		access:      "set GOOGLE_APPLICATION_CREDENTIALS to an identity that may use the bucket",
	}
}

func openGoogle(ctx context.Context, l Location) (*blob.Bucket, error) {
	// Reads in XML would drop the answer that tells a missing bucket from a missing object.
	options := []option.ClientOption{option.WithScopes(gcs.ScopeReadWrite), option.WithTelemetryDisabled(), gcs.WithJSONReads()}
	if endpoint := l.params.Get("endpoint"); endpoint != "" {
		options = append(options, option.WithEndpoint(strings.TrimSuffix(endpoint, "/")+"/storage/v1/"))
	}
	if l.params.Get("anonymous") == "true" {
		options = append(options, option.WithoutAuthentication())
	}
	client, err := gcs.NewClient(ctx, options...)
	if err != nil {
		return nil, err
	}
	client.SetRetry(gcs.WithPolicy(gcs.RetryNever)) // Bucket.try does that
	return gcsblob.OpenBucket(ctx, nil, l.Bucket, &gcsblob.Options{Client: client})
}
