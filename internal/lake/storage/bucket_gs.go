package storage

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"gocloud.dev/blob"
	"gocloud.dev/blob/driver"
	"gocloud.dev/gcerrors"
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
			return answer{status: api.Code, message: api.Message, noBucket: strings.Contains(api.Message+api.Body, "bucket does not exist")}, true
		},
		listedTag: func(listed *blob.ListObject) (tag string) { listed.As(&tag); return tag },
		readTag:   func(reader *blob.Reader) (tag string) { reader.As(&tag); return tag },
		onlyIf: func(as func(any) bool, tag string) {
			generation, _ := strconv.ParseInt(tag, 10, 64)
			as(generation)
		},
		access: "set GOOGLE_APPLICATION_CREDENTIALS to an identity that may use the bucket",
	}
}

// google is as much of a driver as Bucket uses, on Google's JSON client. The library's own driver
// links gRPC's xDS and telemetry, which add 21 MB to the program and 6 to 8 ms to each start: a tenth of an idle sync.
// An object's tag is its generation, which As gives as a string.
type google struct {
	driver.Bucket // nil: copying and signing are never called
	objects       *gcs.ObjectsService
	name          string
}

func openGoogle(ctx context.Context, l Location) (*blob.Bucket, error) {
	options := []option.ClientOption{option.WithScopes(gcs.DevstorageReadWriteScope), option.WithTelemetryDisabled()}
	if endpoint := l.params.Get("endpoint"); endpoint != "" {
		options = append(options, option.WithEndpoint(strings.TrimSuffix(endpoint, "/")+"/storage/v1/"))
	}
	if l.params.Get("anonymous") == "true" {
		options = append(options, option.WithHTTPClient(&http.Client{}))
	}
	service, err := gcs.NewService(ctx, options...)
	if err != nil {
		return nil, err
	}
	return blob.NewBucket(google{objects: service.Objects, name: l.Bucket}), nil
}

func (google) ErrorCode(error) gcerrors.ErrorCode { return gcerrors.Unknown }

func (google) Close() error { return nil }

func giveTag(tag string) func(any) bool {
	return func(into any) bool {
		*into.(*string) = tag
		return true
	}
}

func updated(object *gcs.Object) time.Time {
	at, _ := time.Parse(time.RFC3339Nano, object.Updated)
	return at
}

func (g google) Attributes(ctx context.Context, key string) (*driver.Attributes, error) {
	object, err := g.objects.Get(g.name, key).Context(ctx).Do()
	if err != nil {
		return nil, err
	}
	return &driver.Attributes{Size: int64(object.Size), ModTime: updated(object), Metadata: object.Metadata}, nil
}

func (g google) ListPaged(ctx context.Context, options *driver.ListOptions) (*driver.ListPage, error) {
	listed, err := g.objects.List(g.name).Prefix(options.Prefix).Delimiter(options.Delimiter).
		PageToken(string(options.PageToken)).MaxResults(int64(options.PageSize)).Context(ctx).Do()
	if err != nil {
		return nil, err
	}
	page := &driver.ListPage{NextPageToken: []byte(listed.NextPageToken)}
	for _, object := range listed.Items {
		page.Objects = append(page.Objects, &driver.ListObject{
			Key: object.Name, Size: int64(object.Size), ModTime: updated(object), AsFunc: giveTag(strconv.FormatInt(object.Generation, 10)),
		})
	}
	for _, folder := range listed.Prefixes {
		page.Objects = append(page.Objects, &driver.ListObject{Key: folder, IsDir: true})
	}
	return page, nil
}

// NewRangeReader reads the whole object.
func (g google) NewRangeReader(ctx context.Context, key string, _, _ int64, _ *driver.ReaderOptions) (driver.Reader, error) {
	response, err := g.objects.Get(g.name, key).Context(ctx).Download() //nolint:bodyclose // the reader's Close does
	if err != nil {
		return nil, err
	}
	return googleReader{response.Body, response.Header.Get("X-Goog-Generation")}, nil
}

type googleReader struct {
	io.ReadCloser
	generation string
}

func (googleReader) Attributes() *driver.ReaderAttributes { return &driver.ReaderAttributes{} }

func (r googleReader) As(into any) bool { return giveTag(r.generation)(into) }

func (g google) NewTypedWriter(ctx context.Context, key, contentType string, options *driver.WriterOptions) (driver.Writer, error) {
	insert := g.objects.Insert(g.name, &gcs.Object{Name: key, ContentType: contentType, Metadata: options.Metadata}).Context(ctx)
	if options.IfNotExist {
		insert.IfGenerationMatch(0)
	}
	return googleWriter{insert: insert}, nil
}

// googleWriter serves only Upload.
type googleWriter struct {
	io.Writer
	insert *gcs.ObjectsInsertCall
}

func (w googleWriter) Upload(content io.Reader) error {
	// One streamed request: in chunks, each write would take a buffer of 16 MB.
	_, err := w.insert.Media(content, googleapi.ChunkSize(0), googleapi.ContentType("application/octet-stream")).Do()
	return err
}

func (googleWriter) Close() error { return nil }

func (g google) Delete(ctx context.Context, key string, options *driver.DeleteOptions) error {
	call := g.objects.Delete(g.name, key).Context(ctx)
	if options.BeforeDelete != nil {
		if err := options.BeforeDelete(func(generation any) bool { call.IfGenerationMatch(generation.(int64)); return true }); err != nil {
			return err
		}
	}
	return call.Do()
}
