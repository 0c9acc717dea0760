package storage

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	gcs "google.golang.org/api/storage/v1"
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

// openGoogle uses Google's JSON client. The one in cloud.google.com/go/storage brings a gRPC stack along,
// which adds 19 MB to the program and an eighth to an idle sync.
func openGoogle(ctx context.Context, l Location) (driver, error) {
	options := []option.ClientOption{option.WithScopes(gcs.DevstorageReadWriteScope), option.WithTelemetryDisabled()}
	if endpoint := l.params.Get("endpoint"); endpoint != "" {
		options = append(options, option.WithEndpoint(strings.TrimSuffix(endpoint, "/")+"/storage/v1/"))
	}
	if l.params.Get("anonymous") == "true" {
		options = append(options, option.WithoutAuthentication())
	}
	service, err := gcs.NewService(ctx, options...)
	if err != nil {
		return nil, err
	}
	return googleDriver{service.Objects, l.Bucket}, nil
}

// googleDriver's tags are generations.
type googleDriver struct {
	objects *gcs.ObjectsService
	bucket  string
}

func updatedAt(object *gcs.Object) time.Time {
	at, _ := time.Parse(time.RFC3339Nano, object.Updated)
	return at
}

func (d googleDriver) list(ctx context.Context, prefix, delimiter, token string) (page []BucketObject, next string, err error) {
	listed, err := d.objects.List(d.bucket).Prefix(prefix).Delimiter(delimiter).PageToken(token).MaxResults(pageSize).Context(ctx).Do()
	if err != nil {
		return nil, "", err
	}
	for _, o := range listed.Items {
		page = append(page, BucketObject{Key: o.Name, Size: int64(o.Size), Modified: updatedAt(o), Tag: strconv.FormatInt(o.Generation, 10)})
	}
	for _, folder := range listed.Prefixes {
		page = append(page, BucketObject{Key: folder})
	}
	return page, listed.NextPageToken, nil
}

func (d googleDriver) stat(ctx context.Context, key string) (attributes, error) {
	found, err := d.objects.Get(d.bucket, key).Context(ctx).Do()
	if err != nil {
		return attributes{}, err
	}
	return attributes{int64(found.Size), updatedAt(found), found.Metadata[writerKey]}, nil
}

func (d googleDriver) read(ctx context.Context, key string) (io.ReadCloser, string, error) {
	response, err := d.objects.Get(d.bucket, key).Context(ctx).Download()
	if err != nil {
		return nil, "", err
	}
	return response.Body, response.Header.Get("X-Goog-Generation"), nil
}

func (d googleDriver) write(ctx context.Context, key string, content io.Reader, writer string) error {
	object := &gcs.Object{Name: key, ContentType: contentType}
	insert := d.objects.Insert(d.bucket, object).Context(ctx)
	if writer != "" {
		object.Metadata = map[string]string{writerKey: writer}
		insert.IfGenerationMatch(0)
	}
	// One streamed request: in chunks, each write would take a buffer of 16 MB.
	_, err := insert.Media(content, googleapi.ChunkSize(0), googleapi.ContentType(contentType)).Do()
	return err
}

func (d googleDriver) remove(ctx context.Context, key, tag string) error {
	call := d.objects.Delete(d.bucket, key).Context(ctx)
	if tag != "" {
		generation, _ := strconv.ParseInt(tag, 10, 64) // list wrote it
		call.IfGenerationMatch(generation)
	}
	return call.Do()
}
