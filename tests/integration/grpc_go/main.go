// Calls a rate limit service through grpc-go until its input ends, and prints how the calls ended.
//
// Usage: grpc_go REQUEST_IN_HEX ADDRESS...
//
// It spreads the calls over the addresses that grpc.health.v1 reports as serving.
package main

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/health"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

const (
	method  = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
	callers = 8
	config  = `{"loadBalancingConfig": [{"round_robin": {}}],
		"healthCheckConfig": {"serviceName": "ratelimit"}}`
)

func main() {
	// An Empty carries any message, as unknown fields.
	request := &emptypb.Empty{}
	bytes, err := hex.DecodeString(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	request.ProtoReflect().SetUnknown(bytes)

	var servers resolver.State
	for _, address := range os.Args[2:] {
		servers.Addresses = append(servers.Addresses, resolver.Address{Addr: address})
	}
	fixed := manual.NewBuilderWithScheme("fixed")
	fixed.InitialState(servers)
	client, err := grpc.NewClient("fixed:///service", grpc.WithResolvers(fixed), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultServiceConfig(config))
	if err != nil {
		log.Fatal(err)
	}

	running, stop := context.WithTimeout(context.Background(), 5*time.Minute)
	var mutex sync.Mutex
	var group sync.WaitGroup
	outcomes := map[string]int{}
	for i := 0; i < callers; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			for running.Err() == nil {
				call, cancel := context.WithTimeout(context.Background(), 30*time.Second)
				outcome := status.Convert(client.Invoke(call, method, request, &emptypb.Empty{}))
				cancel()
				mutex.Lock()
				outcomes[outcome.Code().String()+outcome.Message()]++
				mutex.Unlock()
			}
		}()
	}
	io.Copy(io.Discard, os.Stdin)
	stop()
	group.Wait()
	json.NewEncoder(os.Stdout).Encode(outcomes)
}
