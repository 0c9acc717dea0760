package metadata

import (
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/yaml.v3"
)

// toUTF8 undoes what editors on Windows and old Macs do to a file.
func toUTF8(data []byte) string {
	// What is not UTF-8 becomes U+FFFD, which checkCharacters reports with its place.
	data, _, _ = transform.Bytes(utf.BOMOverride(utf.UTF8.NewDecoder()), data)
	text := strings.TrimRight(strings.TrimLeft(string(data), "\ufeff"), "\x1a")
	return strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\n\ufeff", "\n").Replace(text)
}

var endsInKey = regexp.MustCompile(`^ *(?:-|(?:- +)?[a-z_]+:)$`)

// checkCharacters finds what the parser would refuse without a position, or take for part of a name.
func (r *yamlReader) checkCharacters() {
	const mostReported = 20
	for n, line := range r.lines {
		column, indenting := 0, true
		for i, c := range line {
			column++
			var message string
			switch {
			case c == utf8.RuneError:
				message = "this character is damaged, or the file is in another encoding; save it as UTF-8"
			case c == '\t' || c == ' ':
				continue
			case unicode.IsControl(c) || c == '\u2028' || c == '\u2029':
				message = fmt.Sprintf("the control character %U is not allowed; remove it, and save the file as UTF-8 text", c)
			case c == '\u00a0' && endsInKey.MatchString(line[:i]):
				message = "this is a no-break space, as in text copied from a web page; retype it as a plain space"
			case indenting && (unicode.IsSpace(c) || unicode.Is(unicode.Cf, c)):
				message = fmt.Sprintf("this line is indented with a no-break or invisible space (%U); use plain spaces", c)
			}
			indenting = false
			if message != "" && len(r.errors) < mostReported {
				r.errors = append(r.errors, Error{Position{n + 1, column}, message})
				break
			}
		}
	}
}

// from returns the rest of a node's line.
func (r *yamlReader) from(node *yaml.Node) string {
	if node.Line < 1 || node.Line > len(r.lines) {
		return ""
	}
	line := r.lines[node.Line-1]
	// Counting characters for each value of one very long line would take quadratic time.
	const longestWalk = 4096
	if node.Column > longestWalk {
		return line[min(node.Column-1, len(line)):]
	}
	for range node.Column - 1 {
		_, size := utf8.DecodeRuneInString(line)
		line = line[size:]
	}
	return line
}

var standardTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!map", "!!seq"}

// checkTag looks at the source, because the parser drops a lone ! without a trace.
func (r *yamlReader) checkTag(node *yaml.Node) {
	source := r.from(node)
	if node.Anchor != "" {
		source = strings.TrimLeft(strings.TrimPrefix(source, "&"+node.Anchor), " \t")
	}
	tagged := node.Style&yaml.TaggedStyle != 0
	if tagged && slices.Contains(standardTags, node.Tag) {
		return
	}
	if tagged || node.Kind == yaml.ScalarNode && strings.HasPrefix(source, "!") {
		r.fail(node, "YAML takes a leading ! for a tag, and drops it from the value; write NOT in SQL, or put the value in quotes")
	}
}

// checkPlain finds an unquoted value that YAML ended early.
func (r *yamlReader) checkPlain(node *yaml.Node, inFlow bool) {
	if isAbsent(node) && strings.TrimSpace(r.from(node)) == "#" {
		r.fail(node, `YAML takes the # for the start of a comment, which leaves no value; write "#", or remove it`)
	}
	if !strings.ContainsAny(node.Value, `'"(`) {
		return
	}
	quote, depth := openAtEnd(node.Value)
	if quote == 0 && depth <= 0 {
		return
	}
	switch rest := r.after(node); {
	case strings.HasPrefix(rest, "#") && (quote != 0 || strings.Contains(rest, ")")):
		r.fail(node, "YAML takes the # for the start of a comment, which cuts the value to `%s`; put the whole value in double quotes",
			node.Value)
	case inFlow && strings.HasPrefix(rest, ","):
		r.fail(node, "inside [ ] or { } a comma ends a value, which cuts this one to `%s`; put the whole value in double quotes", node.Value)
	}
}

// after returns what follows an unquoted value, which may be folded over several lines.
func (r *yamlReader) after(node *yaml.Node) string {
	rest, line := strings.TrimPrefix(r.from(node), "&"+node.Anchor), node.Line
	for word := range strings.FieldsSeq(unshield(node.Value)) {
		for rest = strings.TrimLeft(rest, " \t"); rest == "" && line < len(r.lines); line++ {
			rest = strings.TrimLeft(r.lines[line], " \t")
		}
		rest = strings.TrimPrefix(rest, word)
	}
	return strings.TrimLeft(rest, " \t")
}

// openAtEnd returns the quote and the number of parentheses that text leaves open.
// A quote inside a word, as in "it's", opens nothing.
func openAtEnd(text string) (quote rune, depth int) {
	var last rune
	for _, c := range text {
		switch {
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case (c == '\'' || c == '"') && !unicode.IsLetter(last) && !unicode.IsDigit(last):
			quote = c
		case c == '(':
			depth++
		case c == ')':
			depth--
		}
		last = c
	}
	return quote, depth
}

var (
	parserMessage = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?(.*)`)
	partlyQuoted  = regexp.MustCompile(`(?:: |- )\s*("[^"]*"|'[^']*')\s*[^\s#,\]}:'"]`)
	leadingSign   = regexp.MustCompile("(?:: |- |[\\[,])\\s*([*@`%>|]+[^\\w\\s+-]|[*@`%](?:\\s|$)|[@`%]|[>|] +[^\\s#])")
	secondColon   = regexp.MustCompile(`: .*(:)(?: |$)`)
	missingSpace  = regexp.MustCompile(`^[\s-]*\w+(:)\S`)
)

func splitMessage(err error) (line int, cause string) {
	parts := parserMessage.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1])
	return line, parts[2]
}

// syntaxError places an error and names its likely cause. The parser gives no column, and often the line
// where the enclosing block began; the line at fault is the first that brings on the same error.
func (r *yamlReader) syntaxError(err error) Error {
	reported, cause := splitMessage(err)
	first := min(max(reported, 1), len(r.lines))
	line := first + sort.Search(len(r.lines)-first, func(i int) bool {
		_, err := parseDocuments(shield(strings.Join(r.lines[:first+i], "\n") + "\n"))
		if err == nil {
			return false
		}
		_, again := splitMessage(err)
		return again == cause
	})
	if line > 1 && strings.HasPrefix(cause, "mapping values") && missingSpace.MatchString(r.lines[line-2]) {
		line--
	}
	column, advice := diagnose(r.lines[line-1], cause)
	return Error{Position{line, column}, "invalid YAML: " + cause + "; " + advice}
}

func diagnose(line, cause string) (column int, advice string) {
	indent := len(line) - len(strings.TrimLeft(line, " \t"))
	if tab := strings.IndexByte(line[:indent], '\t'); tab >= 0 {
		return tab + 1, "indent with spaces, not tabs"
	}
	if strings.HasPrefix(line, "```") {
		return 1, "remove the Markdown fence, here and at the end"
	}
	if conflict := strings.TrimLeft(line, "<=>"); len(line)-len(conflict) == 7 {
		return 1, "this is a merge conflict marker: finish the merge"
	}
	if strings.Contains(cause, "escape") || strings.Contains(cause, "hexdecimal") {
		return indent + 1, `inside double quotes a \ starts an escape: use single quotes, or write \\`
	}
	for _, likely := range []struct {
		pattern *regexp.Regexp
		advice  string
	}{
		{partlyQuoted, "a value that starts with a quote must end with it: put the whole value in quotes, or on the next line after >-"},
		{leadingSign, "put a value that starts with this sign in quotes"},
		{missingSpace, "put a space after the colon"},
		{secondColon, "put a value that contains \": \" in quotes"},
	} {
		if likely.pattern == secondColon && !strings.HasPrefix(cause, "mapping values") {
			continue
		}
		if at := likely.pattern.FindStringSubmatchIndex(line); at != nil {
			return utf8.RuneCountInString(line[:at[2]]) + 1, likely.advice
		}
	}
	switch {
	case strings.Contains(cause, "anchor"):
		advice = "define the &anchor above its first use, or put a value that starts with * in quotes"
	case strings.Contains(cause, "','"), strings.Contains(cause, "node content"):
		advice = "close each [ and {, and inside them quote any value that has one of , [ ] { } ? :"
	case strings.Contains(cause, "end of stream"):
		advice = "a quote is never closed"
	default:
		advice = "check the indentation, colons and quotes of this line and the one above"
	}
	return indent + 1, advice
}
