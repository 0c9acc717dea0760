package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	gcaws "gocloud.dev/aws"
	"gocloud.dev/blob"
	"gocloud.dev/blob/s3blob"
)

var (
	s3Params = []string{"endpoint", "use_path_style", "s3ForcePathStyle", "ssetype", "kmskeyid"}
	// The library reads these.
	awsParams = []string{"region", "profile", "anonymous", "role", "role_external_id", "fips", "dualstack", "request_checksum_calculation"}
)

func init() {
	providers["s3"] = &provider{
		params: append(awsParams, s3Params...),
		open:   openS3,
		answer: s3Answer,
		listedTag: func(listed *blob.ListObject) string {
			var object types.Object
			listed.As(&object)
			return strings.Trim(aws.ToString(object.ETag), `"`)
		},
		readTag: func(reader *blob.Reader) string {
			var output s3.GetObjectOutput
			reader.As(&output)
			return strings.Trim(strings.TrimPrefix(aws.ToString(output.ETag), "W/"), `"`)
		},
		onlyIf: func(as func(any) bool, tag string) {
			if input := (*s3.DeleteObjectInput)(nil); as(&input) {
				input.IfMatch = aws.String(`"` + tag + `"`)
			}
		},
		access: "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, to an identity that may use the bucket",
	}
}

func openS3(ctx context.Context, l Location) (*blob.Bucket, error) {
	config, err := gcaws.V2ConfigFromURLParams(ctx, l.driverParams(s3Params...))
	if err != nil {
		return nil, err
	}
	config.Region, config.Logger = cmp.Or(config.Region, "us-east-1"), logging.Nop{}
	if l.keys.id != "" {
		config.Credentials = credentials.NewStaticCredentialsProvider(l.keys.id, l.keys.secret, l.keys.token)
	}
	style := cmp.Or(l.params.Get("use_path_style"), l.params.Get("s3ForcePathStyle"))
	pathStyle, err := strconv.ParseBool(cmp.Or(style, "true"))
	if err != nil {
		return nil, errors.New("use_path_style must be true or false")
	}
	client := s3.NewFromConfig(config, func(o *s3.Options) {
		if endpoint := l.params.Get("endpoint"); endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
		custom := o.BaseEndpoint != nil
		o.UsePathStyle = pathStyle && (custom || style != "")
		// Many compatible servers refuse the newer checksums.
		if custom && !l.params.Has("request_checksum_calculation") && os.Getenv("AWS_REQUEST_CHECKSUM_CALCULATION") == "" {
			o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		}
		// These quick tries save a long upload from one bad part. Bucket.try does the waiting.
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
			o.RateLimiter = ratelimit.None
			o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) { return patience.Wait(attempt), nil })
		})
	})
	if endpoint := client.Options().BaseEndpoint; endpoint != nil {
		if err := checkEndpoint(*endpoint); err != nil {
			return nil, fmt.Errorf("AWS_ENDPOINT_URL: %w", err)
		}
	}
	return s3blob.OpenBucket(ctx, client, l.Bucket, &s3blob.Options{
		EncryptionType: types.ServerSideEncryption(l.params.Get("ssetype")), KMSEncryptionID: l.params.Get("kmskeyid"),
		RequestChecksumCalculation: client.Options().RequestChecksumCalculation,
	})
}

func s3Answer(err error) (answer, bool) {
	response, found := errors.AsType[*smithyhttp.ResponseError](err)
	// A 404 from a credential service says nothing about the object.
	if !found || response.HTTPStatusCode() == 0 || strings.Contains(err.Error(), "get identity") {
		return answer{}, false
	}
	reply := answer{status: response.HTTPStatusCode()}
	if api, found := errors.AsType[smithy.APIError](err); found {
		reply.code, reply.message = api.ErrorCode(), api.ErrorMessage()
	}
	reply.noBucket = reply.code == "NoSuchBucket"
	return reply, true
}
