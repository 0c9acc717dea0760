package testkit

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "add the new exported names to testdata/api.txt")

// exported lists the exported names of one file: its declarations, their methods and their fields.
func exported(t *testing.T, path string) (names []string) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	add := func(parts ...string) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !ast.IsExported(part) }) {
			names = append(names, file.Name.Name+"."+strings.Join(parts, "."))
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Recv == nil {
				add(node.Name.Name)
			} else if receiver, ok := node.Recv.List[0].Type.(*ast.StarExpr); ok {
				add(typeName(receiver.X), node.Name.Name)
			} else {
				add(typeName(node.Recv.List[0].Type), node.Name.Name)
			}
		case *ast.ValueSpec:
			for _, name := range node.Names {
				add(name.Name)
			}
		case *ast.TypeSpec:
			add(node.Name.Name)
			for _, member := range members(node.Type) {
				for _, name := range member.Names {
					add(node.Name.Name, name.Name)
				}
			}
		default:
			return true
		}
		return false
	})
	return names
}

func typeName(expr ast.Expr) string {
	if name, ok := expr.(*ast.Ident); ok {
		return name.Name
	}
	return ""
}

func members(expr ast.Expr) []*ast.Field {
	switch t := expr.(type) {
	case *ast.StructType:
		return t.Fields.List
	case *ast.InterfaceType:
		return t.Methods.List
	}
	return nil
}

// Exported names are a promise for good, so none goes, and each new one is a decision.
func TestExportedNamesAreThoseWePromised(t *testing.T) {
	const files = `{{if ne .Name "main"}}{{range .GoFiles}}{{$.ImportPath}}/{{.}} {{end}}{{end}}`
	listing, err := exec.Command("go", "list", "-f", files, "ingest/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, path := range strings.Fields(string(listing)) {
		if !strings.Contains(path, "/internal/") {
			names = append(names, exported(t, filepath.Join("../..", strings.TrimPrefix(path, "ingest/")))...)
		}
	}
	text, _ := os.ReadFile("testdata/api.txt")
	promised := strings.Fields(string(text))
	for _, name := range promised {
		if !slices.Contains(names, name) {
			t.Errorf("%s is gone, and programs may use it", name)
		}
	}
	slices.Sort(names)
	if *update && !t.Failed() {
		if err := os.WriteFile("testdata/api.txt", []byte(strings.Join(names, "\n")+"\n"), 0o666); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, name := range names {
		if !slices.Contains(promised, name) {
			t.Errorf("%s is new; if it is to be kept for good, run go test ./internal/testkit -update", name)
		}
	}
}
