package sqlparse

// Constants returns the texts and numbers that an expression names. A number has no sign.
func (e *Expr) Constants() (values []string) {
	isNumber := func(i int) bool { return e.tokens.at(i).kind == word && !e.tokens.at(i).isName() }
	for i := 0; i < len(e.tokens); i++ {
		switch t := e.tokens[i]; {
		case isNumber(i) && e.tokens.at(i+1).is(".") && isNumber(i+2):
			values = append(values, t.value+"."+e.tokens[i+2].value)
			i += 2
		case isNumber(i) || t.kind == literal:
			values = append(values, t.value)
		}
	}
	return values
}
