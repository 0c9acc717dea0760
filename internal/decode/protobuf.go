package decode

var _ = register(format{name: "protobuf", usesRegistry: true})
