package storage

import (
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	azblob "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"gocloud.dev/blob"
	"gocloud.dev/blob/azureblob"
)

func init() {
	providers[azureblob.Scheme] = &provider{
		params: []string{"storage_account", "domain", "protocol", "localemu"},
		open:   openAzure,
		answer: func(err error) (answer, bool) {
			response, found := errors.AsType[*azcore.ResponseError](err)
			if !found {
				return answer{}, false
			}
			reply := answer{status: response.StatusCode, code: response.ErrorCode, noBucket: response.ErrorCode == "ContainerNotFound"}
			if reply.code == "BlobAlreadyExists" {
				reply.status = http.StatusPreconditionFailed
			}
			return reply, true
		},
		rewritten: regexp.MustCompile(`[\x00-\x1f\x7f"#%?\\]|` + rewrittenEverywhere),
		access:    "set AZURE_STORAGE_ACCOUNT, and AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN, to an identity that may use the container",
	}
}

// openAzure lets gocloud find the account and its credentials.
func openAzure(ctx context.Context, l Location) (driver, error) {
	opened, err := blob.OpenBucket(ctx, l.Scheme+"://"+l.Bucket+"?"+l.driverParams().Encode())
	if err != nil {
		return nil, err
	}
	var d azureDriver
	opened.As(&d.container)
	return d, opened.Close()
}

// azureDriver's tags are ETags.
type azureDriver struct{ container *container.Client }

// azureTag drops the quotes, which a header has and a listing lacks.
func azureTag(tag *azcore.ETag) string { return strings.Trim(string(valueOf(tag)), `"`) }

func (d azureDriver) list(ctx context.Context, prefix, delimiter, token string) (page []BucketObject, next string, err error) {
	options := &container.ListBlobsHierarchyOptions{Prefix: &prefix, Marker: optional(token), MaxResults: new(int32(pageSize))}
	listed, err := d.container.NewListBlobsHierarchyPager(delimiter, options).NextPage(ctx)
	if err != nil {
		return nil, "", err
	}
	segment := valueOf(listed.Segment)
	for _, item := range segment.BlobItems {
		p := valueOf(item.Properties)
		page = append(page, BucketObject{
			Key: valueOf(item.Name), Size: valueOf(p.ContentLength), Modified: valueOf(p.LastModified), Tag: azureTag(p.ETag),
		})
	}
	for _, folder := range segment.BlobPrefixes {
		page = append(page, BucketObject{Key: valueOf(folder.Name)})
	}
	return page, valueOf(listed.NextMarker), nil
}

func (d azureDriver) stat(ctx context.Context, key string) (attributes, error) {
	properties, err := d.container.NewBlobClient(key).GetProperties(ctx, nil)
	found := attributes{size: valueOf(properties.ContentLength), modified: valueOf(properties.LastModified)}
	for name, value := range properties.Metadata {
		if strings.EqualFold(name, writerKey) {
			found.writer = valueOf(value)
		}
	}
	return found, err
}

func (d azureDriver) read(ctx context.Context, key string) (io.ReadCloser, string, error) {
	download, err := d.container.NewBlobClient(key).DownloadStream(ctx, nil)
	return download.Body, azureTag(download.ETag), err
}

func (d azureDriver) write(ctx context.Context, key string, content io.Reader, writer string) error {
	options := &blockblob.UploadStreamOptions{
		BlockSize: 8 << 20, Concurrency: 5, HTTPHeaders: &azblob.HTTPHeaders{BlobContentType: new(contentType)},
	}
	if writer != "" {
		vacant := azblob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)}
		options.AccessConditions = &azblob.AccessConditions{ModifiedAccessConditions: &vacant}
		options.Metadata = map[string]*string{writerKey: &writer}
	}
	_, err := d.container.NewBlockBlobClient(key).UploadStream(ctx, content, options)
	return err
}

func (d azureDriver) remove(ctx context.Context, key, tag string) error {
	var options azblob.DeleteOptions
	if tag != "" {
		unchanged := azblob.ModifiedAccessConditions{IfMatch: new(azcore.ETag(`"` + tag + `"`))}
		options.AccessConditions = &azblob.AccessConditions{ModifiedAccessConditions: &unchanged}
	}
	_, err := d.container.NewBlobClient(key).Delete(ctx, &options)
	return err
}
