package avro

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	protoparser "github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	// A registry's schemas import google/type without a reference. These packages register its files.
	_ "google.golang.org/genproto/googleapis/type/calendarperiod"
	_ "google.golang.org/genproto/googleapis/type/color"
	_ "google.golang.org/genproto/googleapis/type/date"
	_ "google.golang.org/genproto/googleapis/type/datetime"
	_ "google.golang.org/genproto/googleapis/type/dayofweek"
	_ "google.golang.org/genproto/googleapis/type/decimal"
	_ "google.golang.org/genproto/googleapis/type/expr"
	_ "google.golang.org/genproto/googleapis/type/fraction"
	_ "google.golang.org/genproto/googleapis/type/interval"
	_ "google.golang.org/genproto/googleapis/type/latlng"
	_ "google.golang.org/genproto/googleapis/type/money"
	_ "google.golang.org/genproto/googleapis/type/month"
	_ "google.golang.org/genproto/googleapis/type/phone_number"
	_ "google.golang.org/genproto/googleapis/type/postaladdress"
	_ "google.golang.org/genproto/googleapis/type/quaternion"
	_ "google.golang.org/genproto/googleapis/type/timeofday"
)

// confluentFiles are imported without a reference too. meta.proto declares only custom options, which are not read.
var confluentFiles = map[string]string{
	"confluent/meta.proto":          `syntax = "proto3"; package confluent;`,
	"confluent/type/decimal.proto":  confluentDecimal,
	"confluent/types/decimal.proto": confluentDecimal,
}

const confluentDecimal = `syntax = "proto3"; package confluent.type;
	message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }`

// protoSchema is a compiled .proto file. It is safe for concurrent use.
type protoSchema struct{ messages []protoMessage }

// protoMessage is a message that the file's text declares, which the entries of a map<…> field are not.
type protoMessage struct {
	node   *protoNode
	nested []protoMessage
}

// compileProto compiles a schema, given the texts of what it imports, by name.
func compileProto(ctx context.Context, text string, imports map[string]string) (*protoSchema, error) {
	const name = "(schema)"
	root, written, err := parseProto(name, text)
	if err != nil {
		return nil, fmt.Errorf("the Protobuf schema is not valid: %w", err)
	}
	find := func(path string) (found protocompile.SearchResult, err error) {
		switch text := cmp.Or(imports[path], confluentFiles[path]); {
		case path == name:
			found.Proto = root
		case text != "" && !strings.HasPrefix(path, "google/protobuf/"):
			found.Proto, _, err = parseProto(path, text)
		case strings.HasPrefix(path, "google/type/"):
			found.Desc, err = protoregistry.GlobalFiles.FindFileByPath(path)
		default:
			err = fmt.Errorf("it imports %s, which is not among its references", path)
		}
		return found, err
	}
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(protocompile.ResolverFunc(find))}
	files, err := compiler.Compile(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("the Protobuf schema is not valid: %w", err)
	}
	return &protoSchema{written.link(files[0].Messages(), protoNodes{})}, nil
}

// outline names the messages of a file or a message, in the order of its text.
type outline []outlined

type outlined struct {
	name   string
	nested outline
}

func (o outline) link(compiled protoreflect.MessageDescriptors, nodes protoNodes) (messages []protoMessage) {
	for _, written := range o {
		message := compiled.ByName(protoreflect.Name(written.name))
		messages = append(messages, protoMessage{nodes.of(message), written.nested.link(message.Messages(), nodes)})
	}
	return messages
}

// parseProto reads a file as a registry holds it, which protoc would refuse: the options that it uses need not be
// declared, and Java's serializer writes a map's entry out as a message with the option map_entry.
func parseProto(name, text string) (*descriptorpb.FileDescriptorProto, outline, error) {
	handler := reporter.NewHandler(nil)
	tree, err := protoparser.Parse(name, strings.NewReader(text), handler)
	if err != nil {
		return nil, nil, err
	}
	result, err := protoparser.ResultFromAST(tree, false, handler)
	if err != nil {
		return nil, nil, err
	}
	file := result.FileDescriptorProto()
	file.Service = nil
	written := outlineOf(file.MessageType)
	dropUnusedOptions(file.ProtoReflect())
	return file, written, nil
}

func outlineOf(messages []*descriptorpb.DescriptorProto) (written outline) {
	for _, message := range messages {
		if message.GetOptions().GetMapEntry() {
			continue
		}
		for _, option := range message.GetOptions().GetUninterpretedOption() {
			if optionName(option) == "map_entry" && option.GetIdentifierValue() == "true" {
				message.Options.MapEntry = new(true)
			}
		}
		written = append(written, outlined{message.GetName(), outlineOf(message.NestedType)})
	}
	return written
}

// optionName returns "" for a custom option.
func optionName(option *descriptorpb.UninterpretedOption) string {
	if option.Name[0].GetIsExtension() {
		return ""
	}
	return option.Name[0].GetNamePart()
}

// dropUnusedOptions keeps, all through a descriptor, only the options that bear on what a message means.
func dropUnusedOptions(descriptor protoreflect.Message) {
	descriptor.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Name() == "uninterpreted_option":
			list, kept := value.List(), 0
			for i := range list.Len() {
				option := list.Get(i).Message().Interface().(*descriptorpb.UninterpretedOption)
				isCustom := slices.ContainsFunc(option.Name, (*descriptorpb.UninterpretedOption_NamePart).GetIsExtension)
				if !isCustom && slices.Contains([]string{"default", "features", "allow_alias", "json_name"}, optionName(option)) {
					list.Set(kept, list.Get(i))
					kept++
				}
			}
			list.Truncate(kept)
		case field.Message() != nil && field.IsList():
			for i := range value.List().Len() {
				dropUnusedOptions(value.List().Get(i).Message())
			}
		case field.Message() != nil:
			dropUnusedOptions(value.Message())
		}
		return true
	})
}
