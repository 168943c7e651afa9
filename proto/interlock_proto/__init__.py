"""The gRPC API: .proto files, and the stubs that `./run proto` makes from them."""
