module grpc_go

go 1.25.0

require (
	golang.org/x/net v0.55.0
	golang.org/x/text v0.37.0
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260401024825-9d38bb4040a9
	google.golang.org/grpc v1.81.1
	google.golang.org/protobuf v1.36.11
)

require golang.org/x/sys v0.45.0 // indirect
