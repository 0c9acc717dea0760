package delta

import (
	"bytes"
	"context"
	"encoding/ascii85"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"path"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/google/uuid"
)

// VectorsKey is the setting that lets writers use deletion vectors, and VectorsFeature the feature that readers then need.
const VectorsKey, VectorsFeature = "delta.enableDeletionVectors", "deletionVectors"

// DeletionVector says where to find the positions of a file's deleted rows.
type DeletionVector struct {
	StorageType    string `json:"storageType"`
	PathOrInlineDv string `json:"pathOrInlineDv"`
	Offset         *int32 `json:"offset,omitempty"`
	SizeInBytes    int32  `json:"sizeInBytes"`
	Cardinality    int64  `json:"cardinality"`
}

const (
	inTableFolder, inline = "u", "i"

	vectorFileVersion = 1
	vectorMagic       = 1681511377
	vectorFilePrefix  = "deletion_vector_"
)

// ErrOutsideFolder marks a file that a log names by an absolute path.
var ErrOutsideFolder = errors.New("it refers to files outside its folder, as a shallow clone does; read the table that has them")

// ID tells the vectors of one file apart. It is empty for none.
func (v *DeletionVector) ID() string {
	switch {
	case v == nil:
		return ""
	case v.Offset == nil:
		return v.StorageType + v.PathOrInlineDv
	}
	return fmt.Sprintf("%s%s@%d", v.StorageType, v.PathOrInlineDv, *v.Offset)
}

// Key returns the path of the vector's file inside the table's folder, or "" if it has none there.
func (v *DeletionVector) Key() string {
	const encodedUUID = 20
	if v == nil || v.StorageType != inTableFolder || len(v.PathOrInlineDv) < encodedUUID {
		return ""
	}
	cut := len(v.PathOrInlineDv) - encodedUUID
	id, _ := uuid.FromBytes(decodeZ85(v.PathOrInlineDv[cut:])) // damage gives the name of a file that is not there
	return path.Join(v.PathOrInlineDv[:cut], vectorFilePrefix+id.String()+".bin")
}

// IsVectorFile reports whether a path is that of a file of deletion vectors.
func IsVectorFile(key string) bool {
	return strings.HasPrefix(path.Base(key), vectorFilePrefix) && path.Ext(key) == ".bin"
}

// DeletedRows returns, for each file, the positions of the rows that its deletion vector takes out.
func (l Log) DeletedRows(ctx context.Context, files ...File) ([]*roaring64.Bitmap, error) {
	deleted, contents := make([]*roaring64.Bitmap, len(files)), map[string][]byte{}
	for i, file := range files {
		var err error
		vector, key := file.DeletionVector, file.DeletionVector.Key()
		if key != "" && contents[key] == nil {
			if contents[key], err = l.Store.Get(ctx, path.Join(l.Root, key)); err != nil {
				return nil, fmt.Errorf("the deletion vector of %s: %w", file.Key(), err)
			}
		}
		if vector != nil && vector.StorageType != inTableFolder && vector.StorageType != inline {
			return nil, ErrOutsideFolder
		}
		if deleted[i], err = vector.decode(contents[key]); err != nil {
			return nil, fmt.Errorf("the deletion vector of %s is damaged (%w); restore %s from a backup",
				file.Key(), err, l.Store.Locate(path.Join(l.Root, key)))
		}
	}
	return deleted, nil
}

// decode takes the content of the vector's file, if it has one.
func (v *DeletionVector) decode(content []byte) (*roaring64.Bitmap, error) {
	positions := roaring64.New()
	if v == nil {
		return positions, nil
	}
	data, err := v.bytesIn(content)
	if err != nil {
		return nil, err
	}
	if len(data) < 4 || binary.LittleEndian.Uint32(data) != vectorMagic {
		return nil, errors.New("it is not a bitmap in the portable format")
	}
	if _, err := positions.ReadFrom(bytes.NewReader(data[4:])); err != nil {
		return nil, err
	}
	if count := int64(positions.GetCardinality()); count != v.Cardinality {
		return nil, fmt.Errorf("it has %d rows, and the log says %d", count, v.Cardinality)
	}
	return positions, nil
}

func (v *DeletionVector) bytesIn(content []byte) ([]byte, error) {
	if v.StorageType == inline {
		return decodeZ85(v.PathOrInlineDv), nil
	}
	start := 1 + 4 // past the file's version, and the vector's size
	if v.Offset != nil {
		start = int(*v.Offset) + 4
	}
	end := start + int(v.SizeInBytes)
	if start < 4 || end < start || end+4 > len(content) || content[0] != vectorFileVersion {
		return nil, errors.New("its file is cut short, or of an unknown version")
	}
	if crc32.ChecksumIEEE(content[start:end]) != binary.BigEndian.Uint32(content[end:]) {
		return nil, errors.New("it does not match its checksum")
	}
	return content[start:end], nil
}

// WriteVectors stores sets of positions in one new file, and returns a deletion vector for each.
func (l Log) WriteVectors(ctx context.Context, deleted []*roaring64.Bitmap) ([]*DeletionVector, error) {
	id, content := uuid.New(), []byte{vectorFileVersion}
	vectors := make([]*DeletionVector, len(deleted))
	for i, positions := range deleted {
		positions.RunOptimize()
		bitmap, err := positions.ToBytes()
		if err != nil {
			return nil, err
		}
		data := append(binary.LittleEndian.AppendUint32(nil, vectorMagic), bitmap...)
		vectors[i] = &DeletionVector{
			StorageType: inTableFolder, PathOrInlineDv: encodeZ85(id[:]), Offset: new(int32(len(content))),
			SizeInBytes: int32(len(data)), Cardinality: int64(positions.GetCardinality()),
		}
		content = append(binary.BigEndian.AppendUint32(content, uint32(len(data))), data...)
		content = binary.BigEndian.AppendUint32(content, crc32.ChecksumIEEE(data))
	}
	return vectors, l.Store.Create(ctx, path.Join(l.Root, vectors[0].Key()), content)
}

// Z85 is ASCII85 with other digits, and with no short form for zeros.
const z85Digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"

func encodeZ85(data []byte) string {
	text := make([]byte, ascii85.MaxEncodedLen(len(data)))
	full := strings.ReplaceAll(string(text[:ascii85.Encode(text, data)]), "z", "!!!!!")
	return strings.Map(func(digit rune) rune { return rune(z85Digits[digit-'!']) }, full)
}

// decodeZ85 returns nothing for text that is not Z85.
func decodeZ85(text string) []byte {
	if strings.Trim(text, z85Digits) != "" {
		return nil
	}
	text = strings.Map(func(digit rune) rune { return '!' + rune(strings.IndexRune(z85Digits, digit)) }, text)
	data := make([]byte, len(text))
	size, _, _ := ascii85.Decode(data, []byte(text), true)
	return data[:size]
}
