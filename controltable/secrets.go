package controltable

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ingest/internal/fault"
	"ingest/internal/metadata"
	"ingest/internal/metadata/secret"
)

// hidden stands for a secret that is written out, wherever a row is shown and in its history.
const hidden = "****"

const writtenOut = "a password written out is in control.db and its backups for as long as it stands here; " +
	"write ${env:NAME} or ${file:PATH} in its place"

const maskedInExport = "the password was masked, by an export or in the history; write ${env:NAME} or ${file:PATH} in place of " + hidden

var (
	templateEntry = regexp.MustCompile(`^templates\..+?\.(?:streams|flows)\.\d+\.`)
	namedValue    = regexp.MustCompile(`^(?:(?:environments\.[^.]+\.)?vars|environments\.[^.]+|params)\.(.+)$|` +
		`^templates\.[^.]+\.params\.(.+)\.default(?:\.|$)`)
	webhookSetting  = regexp.MustCompile(`^(?:environments\.[^.]+\.)?webhook$`)
	secretReference = regexp.MustCompile(`\$\{(env|file):[^{}]+\}`)
	nameReference   = regexp.MustCompile(`(?:\$\{|\{\{)\s*(?:vars?\.|params?[.:]|\.)?([\pL_][\pL\d_.-]*)\s*(?:\|\s*url\s*)?\}\}?`)
)

func maskURLs(text string) string { return secret.MaskWith(text, hidden) }

// masker hides the secrets that are written out. It holds the names of the variables and parameters that stand where one goes.
type masker map[string]bool

// masker returns the one for a state, and for further rows and definitions.
func (s *state) masker(more ...metadata.Value) masker {
	_, trees := s.sharedByFile()
	trees = append(trees, more...)
	if len(trees) == 0 {
		return nil // there is no variable and no template
	}
	for _, row := range s.rows {
		for _, field := range []string{"source", "target", "options", "params"} {
			if cell := row[field]; strings.Contains(cell, "${") && strings.ContainsAny(cell, ":=") {
				v, _ := cellValue(findField(rowFields, field), cell) // bad JSON is reported on load
				trees = append(trees, metadata.Value{Kind: metadata.Map}.With(field, v))
			}
		}
	}
	m := masker{}
	for known := -1; known < len(m); { // a variable may refer to others
		known = len(m)
		for _, tree := range trees {
			tree.Rewrite("", m.learn)
		}
	}
	return m
}

// learn tries a value in the place of each name that a text refers to, and keeps the names whose values get masked.
func (m masker) learn(path string, v metadata.Value) metadata.Value {
	if !strings.Contains(v.Text, "{") {
		return v
	}
	const first = 7_193_000_000 // a number, so that it can also be a port
	var names []string
	trial := nameReference.ReplaceAllStringFunc(v.Text, func(reference string) string {
		names = append(names, nameReference.FindStringSubmatch(reference)[1])
		return strconv.Itoa(first + len(names) - 1)
	})
	if strings.HasSuffix(path, "options.headers") {
		path += ".any" // the value may be the whole map
	}
	masked := m.mask(path, metadata.String(trial)).Text
	for i, name := range names {
		if !strings.Contains(masked, strconv.Itoa(first+i)) && name != "name" && name != "item" {
			m[name] = true
		}
	}
	return v
}

// mapScalars changes each text, number and boolean of a tree.
func mapScalars(path string, v metadata.Value, change func(path string, v metadata.Value) metadata.Value) metadata.Value {
	if v.IsScalar() {
		return change(path, v)
	}
	v.Items = slices.Clone(v.Items)
	for i, item := range v.Items {
		v.Items[i] = mapScalars(metadata.Path(path, v.Step(i)), item, change)
	}
	return v
}

// mask hides the secrets in a tree: in URLs, and under keys such as "password".
// It leaves alone the fields that cannot hold a secret, such as SQL, which an export must not change.
func (m masker) mask(path string, tree metadata.Value) metadata.Value {
	return mapScalars(path, tree, func(path string, v metadata.Value) metadata.Value {
		switch {
		case v.Kind == metadata.Bool || v.Text == "" || !admitsSecret(path) || secret.IsReference(v.Text):
		case m.mayHoldSecret(path, v.Text), strings.Contains(v.Text, "PRIVATE KEY-----"):
			return v.Become(metadata.String(hidden))
		default:
			v.Text = maskURLs(v.Text)
		}
		return v
	})
}

// hasSecret reports whether mask would hide anything.
func (m masker) hasSecret(path string, v metadata.Value) bool {
	return string(m.mask(path, v).JSON()) != string(v.JSON())
}

func admitsSecret(path string) bool {
	f := FieldAt(templateEntry.ReplaceAllString(path, ""))
	return f.Secrets || f.Name == "" // a definition is no field of a row
}

// isMasked reports whether a text has lost a password to mask. Elsewhere, asterisks are only asterisks.
func (m masker) isMasked(path, text string) bool {
	if !strings.Contains(text, hidden) || !admitsSecret(path) {
		return false
	}
	if text == hidden {
		return m.mayHoldSecret(path, text) || strings.HasSuffix(path, "_key")
	}
	return strings.Count(secret.MaskWith(text, ""), hidden) < strings.Count(text, hidden)
}

// mayHoldSecret reports whether the whole value at a path is to be hidden.
func (m masker) mayHoldSecret(path, text string) bool {
	path = templateEntry.ReplaceAllString(path, "")
	if webhookSetting.MatchString(path) {
		return !strings.Contains(text, "${") // whoever knows the URL can post to it
	}
	if name := nameAt(path); name != "" {
		outermost, _, _ := strings.Cut(name, ".")
		if m[name] || m[outermost] {
			return true
		}
	} else if !strings.HasPrefix(path, "options.") {
		return false
	}
	steps := strings.Split(path, ".")
	i := slices.IndexFunc(steps, func(step string) bool { return fault.IsTypo(strings.ToLower(step), "headers") })
	if i < 0 {
		return namedAsSecret(path)
	}
	header := strings.Join(steps[i+1:], ".")
	if _, err := strconv.Atoi(header); header != "" && err != nil {
		return !secret.IsPlainHeader(header)
	}
	return strings.Contains(text, ":") || text == hidden // written as for curl; a sink's headers are columns
}

// nameAt returns the variable or the template's parameter whose value is at a path, with the steps inside it.
func nameAt(path string) string {
	if parts := namedValue.FindStringSubmatch(path); parts != nil {
		return parts[1] + parts[2]
	}
	return ""
}

// namedAsSecret reports whether some key on the way to a value says that it is one.
func namedAsSecret(path string) bool {
	path = templateEntry.ReplaceAllString(path, "")
	steps := strings.Split(nameAt(path), ".")
	if rest, isOption := strings.CutPrefix(path, "options."); isOption {
		steps = strings.Split(rest, ".")
		if secret.IsOption(steps[0]) || secret.IsSetting(rest) {
			return true
		}
	}
	// In a request, more names mean a credential: options.key is a column, but parameters.key is not.
	inRequest := len(steps) > 1 && (strings.HasSuffix(steps[len(steps)-2], "parameters") || steps[len(steps)-2] == "headers")
	return slices.ContainsFunc(steps, secret.IsSetting) || inRequest && secret.IsName(steps[len(steps)-1])
}

// isWrittenOut reports whether a value is surely a secret, and so worth a warning.
func isWrittenOut(path string, v metadata.Value) bool {
	return !secret.IsReference(v.Text) && v.Text != "" && (namedAsSecret(path) || maskURLs(v.Text) != v.Text) && admitsSecret(path)
}

// unmask fills each masked secret of a tree from the same place in a stored one, if the text around it is the same there.
func (m masker) unmask(path string, tree, stored metadata.Value) metadata.Value {
	known := map[string]metadata.Value{}
	mapScalars(path, stored, func(path string, v metadata.Value) metadata.Value {
		known[path] = v
		return v
	})
	return mapScalars(path, tree, func(path string, v metadata.Value) metadata.Value {
		if !m.isMasked(path, v.Text) {
			return v
		}
		around := strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(v.Text, "?")), regexp.QuoteMeta(hidden), ".+")
		if regexp.MustCompile("(?s)^" + around + "$").MatchString(known[path].Text) {
			return v.Become(known[path])
		}
		return v
	})
}

// passwordsIn warns of those that are written out in a file's variables, environments, templates and settings.
func (m masker) passwordsIn(file *yamlFile) []Problem {
	var c checker
	file.shared.Rewrite("", func(path string, v metadata.Value) metadata.Value {
		if m.isMasked(path, v.Text) {
			c.warn(path, v.At, maskedInExport)
		} else if isWrittenOut(path, v) {
			c.warn(path, v.At, writtenOut)
		}
		return v
	})
	return inFile(file.name, c.warnings)
}

func (c *checker) checkSecrets(f *Field, path string, v metadata.Value) {
	switch {
	case f.Secrets && c.masker.isMasked(path, v.Text):
		c.fail(path, v.At, maskedInExport)
	case f.Secrets && isWrittenOut(path, v):
		c.warn(path, v.At, writtenOut)
	case !strings.Contains(v.Text, "${") || !secretReference.MatchString(v.Text):
	case f.SQL:
		c.fail(path, v.At, "a secret cannot go into SQL, which is stored and shown; use a variable under `vars`")
	case !f.Secrets:
		c.fail(path, v.At, "a secret may be used only in source, target, options and params; use a variable under `vars`")
	}
}
