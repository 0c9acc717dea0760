package storage

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	azblob "github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"gocloud.dev/blob"
	"gocloud.dev/blob/azureblob"
)

func init() {
	providers[azureblob.Scheme] = &provider{
		params: []string{"storage_account", "domain", "protocol", "localemu"},
		open: func(ctx context.Context, l Location) (*blob.Bucket, error) {
			return blob.OpenBucket(ctx, l.Scheme+"://"+l.Bucket+"?"+l.driverParams().Encode())
		},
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
		listedTag: func(listed *blob.ListObject) string {
			if item := (container.BlobItem{}); listed.As(&item) && item.Properties != nil {
				return azureTag(item.Properties.ETag)
			}
			return ""
		},
		readTag: func(reader *blob.Reader) string {
			var response azblob.DownloadStreamResponse
			reader.As(&response)
			return azureTag(response.ETag)
		},
		onlyIf: func(as func(any) bool, tag string) {
			if options := (*azblob.DeleteOptions)(nil); as(&options) {
				conditions := azblob.ModifiedAccessConditions{IfMatch: new(azcore.ETag(`"` + tag + `"`))}
				options.AccessConditions = &azblob.AccessConditions{ModifiedAccessConditions: &conditions}
			}
		},
		access: "set AZURE_STORAGE_ACCOUNT, and AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN, to an identity that may use the container",
	}
}

// azureTag drops the quotes, which a header has and a listing lacks.
func azureTag(tag *azcore.ETag) string {
	if tag == nil {
		return ""
	}
	return strings.Trim(string(*tag), `"`)
}
