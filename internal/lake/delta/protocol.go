package delta

import (
	"fmt"
	"slices"
	"strings"
)

// The features that we know. Some change nothing until they are used, which is checked apart.
var (
	wideningFeatures = []string{"typeWidening", "typeWidening-preview"}
	readerFeatures   = slices.Concat(wideningFeatures, []string{
		"timestampNtz", "vacuumProtocolCheck", "columnMapping", VectorsFeature, "v2Checkpoint",
		"variantType", "variantType-preview", "variantShredding", "variantShredding-preview",
	})
	// legacyFeatures are those of writer version 4.
	legacyFeatures = []string{"appendOnly", "invariants", "checkConstraints", "changeDataFeed", "generatedColumns"}
	writerFeatures = append([]string{"vacuumProtocolCheck", VectorsFeature}, legacyFeatures...)
)

// Lacking is the error for a table that uses a feature.
func Lacking(feature string) error {
	return fmt.Errorf("it uses the Delta feature %s, which ingest lacks; have its owner turn the feature off, or export it as Parquet",
		feature)
}

// Check refuses, by name, a feature without which a reader that follows Metadata.Columns would read wrong rows.
func (p Protocol) Check() error {
	if p.MinReaderVersion > 3 {
		return fmt.Errorf("it needs Delta reader version %d, and ingest reads up to 3", p.MinReaderVersion)
	}
	for _, feature := range p.ReaderFeatures {
		if !slices.Contains(readerFeatures, feature) {
			return Lacking(feature)
		}
	}
	return nil
}

// HasVectors reports whether files may have deletion vectors.
func (p Protocol) HasVectors() bool { return slices.Contains(p.ReaderFeatures, VectorsFeature) }

// For returns the least protocol for a table's settings, and whether it differs from this one.
// It goes down only by giving up deletion vectors, so that the readers which refuse those can read the table again.
func (p Protocol) For(changeFeed, vectors bool) (needed Protocol, differs bool) {
	switch {
	case vectors:
		writing := slices.Concat(p.WriterFeatures, legacyFeatures, []string{VectorsFeature})
		slices.Sort(writing)
		return Protocol{3, 7, append(slices.Clip(p.ReaderFeatures), VectorsFeature), slices.Compact(writing)}, !p.HasVectors()
	case p.HasVectors():
		return Protocol{MinReaderVersion: 1, MinWriterVersion: 4}, len(p.ReaderFeatures) == 1 // other features are another tool's to drop
	case changeFeed:
		return Protocol{MinReaderVersion: 1, MinWriterVersion: 4}, p.MinWriterVersion < 4
	}
	return Protocol{MinReaderVersion: 1, MinWriterVersion: 2}, p.MinWriterVersion < 2
}

// Mapping names the feature by which files may hold columns under other names or types than the schema's, if there is one.
func (s *Snapshot) Mapping() string {
	if mode := s.Metadata.Configuration[mappingKey]; mode != "" && mode != "none" {
		return "columnMapping"
	}
	if slices.ContainsFunc(s.Protocol.ReaderFeatures, func(feature string) bool { return slices.Contains(wideningFeatures, feature) }) {
		return wideningFeatures[0]
	}
	if strings.Contains(s.Metadata.SchemaString, `ype":"variant"`) { // as a type, an elementType or a valueType
		return "variantType"
	}
	return ""
}

// CheckReadable refuses, by name, a feature without which a reader that follows Metadata.Schema would read wrong rows.
func (s *Snapshot) CheckReadable() error {
	if feature := s.Mapping(); feature != "" {
		return Lacking(feature)
	}
	return s.Protocol.Check()
}

// CheckWritable refuses, by name, a feature whose rules our writes would break.
func (s *Snapshot) CheckWritable() error {
	if version := s.Protocol.MinWriterVersion; version > 4 && version != 7 {
		return fmt.Errorf("it needs Delta writer version %d, and ingest writes up to 4", version)
	}
	for _, feature := range s.Protocol.WriterFeatures {
		if !slices.Contains(writerFeatures, feature) {
			return Lacking(feature)
		}
	}
	for key := range s.Metadata.Configuration {
		if strings.HasPrefix(key, "delta.constraints.") {
			return Lacking("checkConstraints")
		}
	}
	for marker, feature := range map[string]string{`"delta.invariants"`: "invariants", `"delta.generationExpression"`: "generatedColumns"} {
		if strings.Contains(s.Metadata.SchemaString, marker) {
			return Lacking(feature)
		}
	}
	return s.CheckReadable()
}
