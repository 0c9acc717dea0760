// Package storage keeps the lake's files, in a folder or in a bucket of S3, Google Cloud Storage or Azure Blob
// Storage.
package storage
