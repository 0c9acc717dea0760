// Package delta reads and writes the Delta Lake log. It never touches a table's rows.
package delta

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"strings"
)

// Action is one line of a log entry. One field is set.
type Action struct {
	CommitInfo *CommitInfo `json:"commitInfo,omitempty" checkpoint:"-"`
	Protocol   *Protocol   `json:"protocol,omitempty"`
	Metadata   *Metadata   `json:"metaData,omitempty"`
	Txn        *Txn        `json:"txn,omitempty"`
	Add        *File       `json:"add,omitempty"`
	Remove     *Remove     `json:"remove,omitempty"`
	CDC        *File       `json:"cdc,omitempty" checkpoint:"-"`
	Sidecar    *Sidecar    `json:"sidecar,omitempty" checkpoint:"read"`
}

// Sidecar names a file that holds part of a V2 checkpoint.
type Sidecar struct {
	Path string `json:"path"`
}

// CommitInfo describes an entry. It does not survive a checkpoint.
type CommitInfo struct {
	Timestamp  int64             `json:"timestamp"`
	Operation  string            `json:"operation,omitempty"`
	Parameters map[string]string `json:"operationParameters"`
	EngineInfo string            `json:"engineInfo,omitempty"`
	TxnID      string            `json:"txnId,omitempty"`
}

// UnmarshalJSON ignores fields of an unexpected type: other writers may put any JSON here.
func (c *CommitInfo) UnmarshalJSON(data []byte) error {
	type plain CommitInfo
	err := json.Unmarshal(data, (*plain)(c))
	if _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); mistyped {
		return nil
	}
	return err
}

// Protocol says what a reader and a writer must understand.
type Protocol struct {
	MinReaderVersion int32    `json:"minReaderVersion"`
	MinWriterVersion int32    `json:"minWriterVersion"`
	ReaderFeatures   []string `json:"readerFeatures,omitempty"`
	WriterFeatures   []string `json:"writerFeatures,omitempty"`
}

// Metadata is a table's identity, schema and settings.
type Metadata struct {
	ID               string            `json:"id"`
	Name             string            `json:"name,omitempty"`
	Description      string            `json:"description,omitempty"`
	Format           Format            `json:"format"`
	SchemaString     string            `json:"schemaString"`
	PartitionColumns []string          `json:"partitionColumns"`
	Configuration    map[string]string `json:"configuration"`
	CreatedTime      int64             `json:"createdTime,omitempty"`
}

// Format is always Parquet.
type Format struct {
	Provider string            `json:"provider"`
	Options  map[string]string `json:"options"`
}

// ChangeFeedKey is the setting that turns on the change data feed.
const ChangeFeedKey = "delta.enableChangeDataFeed"

// Columns of the change data feed, and the values of the first.
const (
	ChangeType    = "_change_type"
	CommitVersion = "_commit_version"

	Insert          = "insert"
	Delete          = "delete"
	UpdatePreimage  = "update_preimage"
	UpdatePostimage = "update_postimage"
)

// Txn is an application's last committed batch.
type Txn struct {
	AppID       string `json:"appId"`
	Version     int64  `json:"version"`
	LastUpdated int64  `json:"lastUpdated,omitempty"`
}

// File is a data file, or a file of the change data feed.
type File struct {
	// Path is URI-encoded, as in the log. Key decodes it.
	Path             string             `json:"path"`
	PartitionValues  map[string]*string `json:"partitionValues"`
	Size             int64              `json:"size"`
	ModificationTime int64              `json:"modificationTime,omitempty"`
	DataChange       bool               `json:"dataChange"`
	Stats            string             `json:"stats,omitempty"`
	Tags             map[string]string  `json:"tags,omitempty"`
	DeletionVector   *DeletionVector    `json:"deletionVector,omitempty"`
}

// Remove takes a file out of the table.
type Remove struct {
	Path                 string             `json:"path"`
	DeletionTimestamp    int64              `json:"deletionTimestamp"`
	DataChange           bool               `json:"dataChange"`
	ExtendedFileMetadata bool               `json:"extendedFileMetadata,omitempty"`
	PartitionValues      map[string]*string `json:"partitionValues"`
	Size                 int64              `json:"size"`
	Stats                string             `json:"stats,omitempty" checkpoint:"-"`
	DeletionVector       *DeletionVector    `json:"deletionVector,omitempty"`
}

// File returns what the action knows of the file that it removed.
func (r Remove) File() File {
	return File{
		Path: r.Path, PartitionValues: r.PartitionValues, Size: r.Size, Stats: r.Stats, DataChange: r.DataChange,
		DeletionVector: r.DeletionVector,
	}
}

// Removal returns the action that removes the file, repeating its path exactly.
func (f File) Removal(nowMillis int64, dataChange bool) *Remove {
	stats, _ := json.Marshal(Stats{NumRecords: f.StoredRows()})
	return &Remove{
		Path: f.Path, DeletionTimestamp: nowMillis, DataChange: dataChange, DeletionVector: f.DeletionVector,
		ExtendedFileMetadata: true, PartitionValues: f.PartitionValues, Size: f.Size, Stats: string(stats),
	}
}

// Key returns the file's path inside the table's folder.
func (f File) Key() string {
	if key, err := url.PathUnescape(f.Path); err == nil {
		return key
	}
	return f.Path
}

// Keys returns the paths of the file and of its deletion vector, if that has a file.
func (f File) Keys() []string {
	if vector := f.DeletionVector.Key(); vector != "" {
		return []string{f.Key(), vector}
	}
	return []string{f.Key()}
}

// Is reports whether two entries stand for the same rows: one file, with one deletion vector.
func (f File) Is(other File) bool {
	return f.Key() == other.Key() && f.DeletionVector.ID() == other.DeletionVector.ID()
}

// EncodePath writes a path inside the table's folder as the log does.
func EncodePath(key string) string {
	return strings.ReplaceAll((&url.URL{Path: key}).EscapedPath(), ":", "%3A")
}

func encodeEntry(actions []Action) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	for _, action := range actions {
		if err := encoder.Encode(action); err != nil {
			return nil, err
		}
	}
	return out.Bytes(), nil
}

func decodeEntry(data []byte) ([]Action, error) {
	var actions []Action
	for decoder := json.NewDecoder(bytes.NewReader(data)); ; {
		var action Action
		switch err := decoder.Decode(&action); {
		case errors.Is(err, io.EOF) && len(actions) == 0:
			return nil, errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return actions, nil
		case err != nil:
			return nil, err
		}
		actions = append(actions, action)
	}
}
