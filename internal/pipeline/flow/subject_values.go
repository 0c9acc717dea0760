package flow

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"ingest/internal/decode/record"
)

var (
	wholeNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)\.0+$`)
	// An e-mail address or a UUID names one person wherever it stands, and in any case.
	distinctive = regexp.MustCompile(`[\pL\d._%+'-]+@[\pL\d-]+(\.[\pL\d-]+)+|[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`)
	listIndex   = regexp.MustCompile(`\[\d*\]`)
)

// SubjectValue returns the one spelling of a value that names a subject: 7, "7" and 7.0 are all 7.
func SubjectValue(text string) string {
	const uuidLength = 36
	text = norm.NFC.String(strings.TrimSpace(text))
	switch {
	case strings.HasSuffix(text, "0") && strings.Contains(text, ".") && wholeNumber.MatchString(text):
		return text[:strings.IndexByte(text, '.')]
	case (len(text) == uuidLength || strings.Contains(text, "@")) && strings.ContainsFunc(text, unicode.IsUpper):
		if distinctive.FindString(text) == text {
			return strings.ToLower(text)
		}
	}
	return text
}

// spellings is for what is known to be a number. As text, 1e5 is as likely a code, and 1.10 another key than 1.1.
func spellings(number string) []string {
	if strings.ContainsAny(number, "eE") {
		value, _ := strconv.ParseFloat(number, 64) // an engine or JSON wrote it
		return []string{strconv.FormatFloat(value, 'f', -1, 64)}
	}
	if strings.Contains(number, ".") {
		return []string{number, strings.TrimSuffix(strings.TrimRight(number, "0"), ".")}
	}
	return []string{number}
}

// below returns what is left of a dotted path after a name, which may hold dots and list indexes itself.
func below(path, name string) (rest string, ok bool) {
	fold := func(text string) string { return record.FoldName(record.CleanName(text)) }
	if strings.Contains(name, "[") && !strings.Contains(path, "[") {
		name = listIndex.ReplaceAllString(name, "")
	}
	path, name = fold(path), fold(name)
	if path == name {
		return "", true
	}
	return strings.CutPrefix(path, name+".")
}

// wrappers are the members in which XML, Avro's JSON and MongoDB put a plain value.
var wrappers = []string{"value", "string", "int", "long", "$oid", "$numberLong"}

// valuesAt returns the values at a path in JSON, as far as that is well formed. Every item of a list counts.
func valuesAt(text, path string) (values []string) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var walk func(path string, isOnPath bool, depth int) bool
	walk = func(path string, isOnPath bool, depth int) bool {
		token, err := decoder.Token()
		if err != nil || depth > record.MaxDepth {
			return false
		}
		switch token := token.(type) {
		case json.Number:
			isCut := depth > 0 && decoder.InputOffset() == int64(len(text))
			if isOnPath && path == "" && !isCut {
				values = append(values, spellings(token.String())...)
			}
		case string:
			if isOnPath && path == "" {
				values = append(values, token)
			} else if isOnPath {
				values = append(values, valuesAt(token, path)...)
			}
		case json.Delim:
			return walkMembers(decoder, token, path, func(rest string, leads bool) bool { return walk(rest, isOnPath && leads, depth+1) })
		}
		return true
	}
	walk(path, true, 0)
	return values
}

// walkMembers visits what a list or an object holds, and says of each member whether the path leads into it.
func walkMembers(decoder *json.Decoder, opening json.Delim, path string, visit func(rest string, leads bool) bool) bool {
	for decoder.More() {
		rest, leads := path, true
		if opening == '{' {
			token, err := decoder.Token()
			if err != nil {
				return false
			}
			name, _ := token.(string)
			if rest, leads = below(path, name); path == "" {
				rest, leads = "", slices.Contains(wrappers, name)
			}
		}
		if !visit(rest, leads) {
			return false
		}
	}
	_, err := decoder.Token()
	return err == nil
}

// valuesInMalformed returns the values that a record which could not be parsed is sure to have at a path, and its distinctive ones.
func valuesInMalformed(raw, path string) []string {
	values := distinctive.FindAllString(raw, -1)
	for i, value := range values {
		values[i] = strings.TrimLeft(value, "'")
	}
	for _, envelope := range []string{"", "after.", "before.", "payload.after.", "payload.before."} {
		values = append(values, valuesAt(raw, envelope+path)...)
	}
	return values
}

// wordsOf returns the parts of a text that may each be a value, cut both at punctuation and at separators alone.
func wordsOf(text string) []string {
	words := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	for _, separators := range []string{",;|\t\"\n", ",;|\t\"\n'<>{}[]():=/\\ "} {
		words = append(words, strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(separators, r) })...)
	}
	return append(words, distinctive.FindAllString(text, -1)...)
}
