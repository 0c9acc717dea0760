package decode

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"ingest/internal/decode/avro"
	"ingest/internal/decode/csvtext"
	"ingest/internal/decode/record"
	"ingest/internal/decode/unpack"
	"ingest/internal/metadata"
)

// Options are a stream's settings for reading files and messages. What is not set is detected for each file.
type Options struct {
	Encoding string `option:"encoding" doc:"Character set of text with no byte order mark, such as windows-1252. UTF-8 if not set."`

	Delimiter string `option:"delimiter" doc:"The character between CSV values, or tab. Detected if not set."`
	Quote     string `option:"quote" doc:"The character around CSV values, or none. Detected if not set."`
	Escape    string `option:"escape" doc:"The character before a quote inside a quoted CSV value, if quotes are not doubled."`
	Comment   string `option:"comment" doc:"CSV lines that start with this text are skipped."`

	Header      *bool             `option:"header" doc:"Whether a row names the columns. Detected if not set."`
	ColumnNames []string          `option:"column_names" doc:"Names for the columns of CSV that has no header, and of CSV messages."`
	ColumnFor   map[string]string `option:"column_for" doc:"The column of a name as it arrives, for names that would share a column."`
	SkipRows    *int              `option:"skip_rows" doc:"Lines to skip before the header. Detected if not set."`
	HeaderRow   int               `option:"header_row" doc:"The row that names the columns, counted from 1. Detected if not set."`
	KeepFooter  bool              `option:"keep_footer" doc:"Load rows that look like totals or closing remarks as data."`

	Decimal         string `option:"decimal" choices:".|," doc:"The decimal mark. Detected if not set."`
	Thousands       string `option:"thousands" doc:"The character that groups digits, or none. Detected if not set."`
	DateFormat      string `option:"date_format" doc:"How dates are written, such as %d/%m/%Y or dd/MM/yyyy. Detected if not set."`
	TimestampFormat string `option:"timestamp_format" doc:"As %d/%m/%Y %H:%M, epoch_s, epoch_ms, epoch_us or epoch_ns. Detected if not set."`
	Timezone        string `option:"timezone" doc:"The zone of timestamps that have no offset, such as Europe/Berlin."`

	NullValues []string `option:"null_values" doc:"Texts that mean NULL in every column. If not set, the usual ones do in all but text."`

	RecordsPath string `option:"records_path" doc:"Where the records are in a JSON document, such as data.items, or $ if it is one."`
	Sheet       string `option:"sheet" doc:"The worksheet to read, by name or by number from 1."`
	RowTag      string `option:"row_tag" doc:"The XML element that is one row. Detected if not set."`
	Unavailable string `option:"unavailable_value" doc:"Debezium's unavailable.value.placeholder, if it is not the default."`

	DecimalHandling string `option:"decimal_handling" choices:"precise|string" doc:"Debezium's decimal.handling.mode."`

	MaxUnpacked metadata.Size `option:"max_unpacked" doc:"How large one compressed file may become, in place of the usual limit."`
	avro.RegistryOptions

	// The registry's client outlives a batch, because it keeps the schemas.
	connect   sync.Once
	client    *avro.Registry
	clientErr error
}

// DefaultOptions returns the options of a stream that sets none.
func DefaultOptions() *Options { return &Options{Timezone: "UTC"} }

// Check reports what is wrong with the options, each as a metadata.OptionError.
func (o *Options) Check() error {
	_, inLocale := o.locale()
	problems := []error{inLocale}
	check := func(name string, wrong bool, format string, args ...any) {
		if wrong {
			problems = append(problems, metadata.OptionError{Name: name, Message: fmt.Sprintf(format, args...)})
		}
	}
	_, err := unpack.Named(o.Encoding)
	check("encoding", err != nil, "%v", err)
	d := o.dialect()
	check("quote", o.Quote != "none" && len(o.Quote) > 1, "want one ASCII character or none, got %q", o.Quote)
	check("escape", len(o.Escape) > 1, "want one ASCII character, got %q", o.Escape)
	check("delimiter", strings.ContainsAny(d.Delimiter, "\r\n"+string(d.Quote)), "it cannot hold a line break or the quote")
	check("skip_rows", o.SkipRows != nil && *o.SkipRows < 0, "it cannot be negative")
	check("header_row", o.HeaderRow < 0, "rows are counted from 1")
	noHeader := o.Header != nil && !*o.Header
	check("header_row", o.HeaderRow > 0 && (o.SkipRows != nil || noHeader), "it cannot be set with skip_rows, or with header: false")
	return errors.Join(problems...)
}

func (o *Options) locale() (*record.Locale, error) {
	return record.NewLocale(record.LocaleSettings{
		Decimal: o.Decimal, Thousands: o.Thousands, DateFormat: o.DateFormat, TimestampFormat: o.TimestampFormat,
		Timezone: o.Timezone, NullValues: o.NullValues,
	})
}

var delimiterNames = map[string]string{"tab": "\t", `\t`: "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}

// dialect returns what the options state about CSV.
func (o *Options) dialect() csvtext.Dialect {
	d := csvtext.Dialect{Delimiter: o.Delimiter, Quote: '"', Comment: o.Comment}
	if named, ok := delimiterNames[o.Delimiter]; ok {
		d.Delimiter = named
	}
	if o.Quote == "none" {
		d.Quote = 0
	} else if o.Quote != "" {
		d.Quote = o.Quote[0]
	}
	if o.Escape != "" && o.Escape[0] != d.Quote {
		d.Escape = o.Escape[0]
	}
	return d
}

// layout returns what the options state about where a table starts.
func (o *Options) layout(locale *record.Locale) csvtext.Settings {
	s := csvtext.Settings{Locale: locale, Header: o.Header, Names: o.ColumnNames, KeepFooter: o.KeepFooter}
	switch {
	case o.HeaderRow > 0:
		s.Skip, s.StartsAtTop, s.Header = int64(o.HeaderRow-1), true, new(true)
	case o.SkipRows != nil:
		s.Skip, s.StartsAtTop = int64(*o.SkipRows), true
	case o.Header != nil && !*o.Header || len(o.ColumnNames) > 0:
		s.StartsAtTop = true
	}
	return s
}

func (o *Options) registry(dir string) (*avro.Registry, error) {
	o.connect.Do(func() { o.client, o.clientErr = avro.NewRegistry(o.RegistryOptions, dir) })
	return o.client, o.clientErr
}
