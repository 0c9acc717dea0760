package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	gcaws "gocloud.dev/aws"
)

var (
	s3Params = []string{"endpoint", "use_path_style", "s3ForcePathStyle", "ssetype", "kmskeyid"}
	// The library reads these.
	awsParams = []string{"region", "profile", "anonymous", "role", "role_external_id", "fips", "dualstack", "request_checksum_calculation"}
)

func init() {
	providers["s3"] = &provider{
		params:    append(awsParams, s3Params...),
		open:      openS3,
		answer:    s3Answer,
		rewritten: regexp.MustCompile(`[\x00-\x1f]|` + rewrittenEverywhere),
		access:    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, to an identity that may use the bucket",
	}
}

func openS3(ctx context.Context, l Location) (driver, error) {
	config, err := gcaws.V2ConfigFromURLParams(ctx, l.driverParams(s3Params...))
	if err != nil {
		return nil, err
	}
	config.Region, config.Logger = cmp.Or(config.Region, "us-east-1"), logging.Nop{}
	if l.keys.id != "" {
		config.Credentials = credentials.NewStaticCredentialsProvider(l.keys.id, l.keys.secret, l.keys.token)
	}
	if provider := config.Credentials; provider != nil && !aws.IsCredentialsProvider(provider, aws.AnonymousCredentials{}) {
		config.Credentials = markedCredentials{provider}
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
	return s3Driver{client, l}, nil
}

// markedCredentials gives a provider's errors a type, which the SDK does not.
type markedCredentials struct{ aws.CredentialsProvider }

func (m markedCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	found, err := m.CredentialsProvider.Retrieve(ctx)
	if err != nil {
		err = credentialsError{err}
	}
	return found, err
}

// s3Driver's tags are ETags.
type s3Driver struct {
	client *s3.Client
	Location
}

func s3Tag(etag *string) string { return strings.Trim(strings.TrimPrefix(valueOf(etag), "W/"), `"`) }

func (d s3Driver) list(ctx context.Context, prefix, delimiter, token string) (page []BucketObject, next string, err error) {
	listed, err := d.client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{
		Bucket: &d.Bucket, Prefix: optional(prefix), Delimiter: optional(delimiter),
		ContinuationToken: optional(token), MaxKeys: aws.Int32(pageSize),
	})
	if err != nil {
		return nil, "", err
	}
	for _, o := range listed.Contents {
		page = append(page, BucketObject{Key: valueOf(o.Key), Size: valueOf(o.Size), Modified: valueOf(o.LastModified), Tag: s3Tag(o.ETag)})
	}
	for _, folder := range listed.CommonPrefixes {
		page = append(page, BucketObject{Key: valueOf(folder.Prefix)})
	}
	return page, valueOf(listed.NextContinuationToken), nil
}

func (d s3Driver) stat(ctx context.Context, key string) (attributes, error) {
	head, err := d.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &d.Bucket, Key: &key})
	if err != nil {
		return attributes{}, err
	}
	return attributes{valueOf(head.ContentLength), valueOf(head.LastModified), head.Metadata[writerKey]}, nil
}

func (d s3Driver) read(ctx context.Context, key string) (io.ReadCloser, string, error) {
	object, err := d.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &d.Bucket, Key: &key})
	if err != nil {
		return nil, "", err
	}
	return object.Body, s3Tag(object.ETag), nil
}

func (d s3Driver) write(ctx context.Context, key string, content io.Reader, writer string) error {
	input := &transfermanager.UploadObjectInput{
		Bucket: &d.Bucket, Key: &key, Body: content, ContentType: new(contentType),
		ServerSideEncryption: types.ServerSideEncryption(d.params.Get("ssetype")), SSEKMSKeyID: optional(d.params.Get("kmskeyid")),
	}
	if writer != "" {
		input.IfNoneMatch, input.Metadata = new("*"), map[string]string{writerKey: writer}
	}
	uploader := transfermanager.New(d.client, func(o *transfermanager.Options) {
		o.RequestChecksumCalculation = d.client.Options().RequestChecksumCalculation
	})
	_, err := uploader.UploadObject(ctx, input)
	return err
}

func (d s3Driver) remove(ctx context.Context, key, tag string) error {
	input := &s3.DeleteObjectInput{Bucket: &d.Bucket, Key: &key}
	if tag != "" {
		input.IfMatch = new(`"` + tag + `"`)
	}
	_, err := d.client.DeleteObject(ctx, input)
	return err
}

func s3Answer(err error) (answer, bool) {
	response, found := errors.AsType[*smithyhttp.ResponseError](err)
	// A 404 from a credential service says nothing about the object.
	if !found || response.HTTPStatusCode() == 0 || isAboutCredentials(err) {
		return answer{}, false
	}
	reply := answer{status: response.HTTPStatusCode()}
	if api, found := errors.AsType[smithy.APIError](err); found {
		reply.code, reply.message = api.ErrorCode(), api.ErrorMessage()
	}
	reply.noBucket = reply.code == "NoSuchBucket"
	return reply, true
}
