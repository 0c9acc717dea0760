package storage

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"

	gcs "cloud.google.com/go/storage"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/iterator"
	"google.golang.org/api/option"
)

func init() {
	providers["gs"] = &provider{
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
		access: "set GOOGLE_APPLICATION_CREDENTIALS to an identity that may use the bucket",
	}
}

func openGoogle(ctx context.Context, l Location) (driver, error) {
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
	return googleDriver{client.Bucket(l.Bucket)}, nil
}

// googleDriver's tags are generations.
type googleDriver struct{ bucket *gcs.BucketHandle }

func (d googleDriver) list(ctx context.Context, prefix, delimiter, token string) (page []BucketObject, next string, err error) {
	var listed []*gcs.ObjectAttrs
	next, err = iterator.NewPager(d.bucket.Objects(ctx, &gcs.Query{Prefix: prefix, Delimiter: delimiter}), pageSize, token).NextPage(&listed)
	for _, o := range listed {
		object := BucketObject{Key: o.Name, Size: o.Size, Modified: o.Updated, Tag: strconv.FormatInt(o.Generation, 10)}
		if o.Prefix != "" {
			object = BucketObject{Key: o.Prefix}
		}
		page = append(page, object)
	}
	return page, next, err
}

func (d googleDriver) stat(ctx context.Context, key string) (attributes, error) {
	found, err := d.bucket.Object(key).Attrs(ctx)
	if err != nil {
		return attributes{}, err
	}
	return attributes{found.Size, found.Updated, found.Metadata[writerKey]}, nil
}

func (d googleDriver) read(ctx context.Context, key string) (io.ReadCloser, string, error) {
	content, err := d.bucket.Object(key).NewReader(ctx)
	if err != nil {
		return nil, "", err
	}
	return content, strconv.FormatInt(content.Attrs.Generation, 10), nil
}

func (d googleDriver) write(ctx context.Context, key string, content io.Reader, writer string) error {
	object := d.bucket.Object(key)
	var metadata map[string]string
	if writer != "" {
		object, metadata = object.If(gcs.Conditions{DoesNotExist: true}), map[string]string{writerKey: writer}
	}
	upload := object.NewWriter(ctx)
	upload.ContentType, upload.Metadata = contentType, metadata
	upload.ChunkSize = 0 // one streamed request: in chunks, each write would take a buffer of 16 MB
	if _, err := io.Copy(upload, content); err != nil {
		return err // the request's context ends the upload, which Close would complete
	}
	return upload.Close()
}

func (d googleDriver) remove(ctx context.Context, key, tag string) error {
	object := d.bucket.Object(key)
	if tag != "" {
		generation, _ := strconv.ParseInt(tag, 10, 64) // list wrote it
		object = object.If(gcs.Conditions{GenerationMatch: generation})
	}
	return object.Delete(ctx)
}
