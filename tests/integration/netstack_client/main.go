// Connects through gVisor's TCP stack, which shares no code with Linux's, over a packet socket.
// It prints what the server sends first.
//
// Usage: netstack_client INTERFACE SOURCE SERVER
package main

import (
	"fmt"
	"log"
	"net"
	"os"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/fdbased"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func address(text string) tcpip.Address { return tcpip.Address(net.ParseIP(text).To4()) }

func main() {
	const everyProtocol = 0x0300 // ETH_P_ALL in network order
	device := must(net.InterfaceByName(os.Args[1]))
	socket := must(syscall.Socket(syscall.AF_PACKET, syscall.SOCK_RAW, everyProtocol))
	must(0, syscall.Bind(socket, &syscall.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: device.Index}))
	link := must(fdbased.New(&fdbased.Options{
		FDs: []int{socket}, MTU: 1500, EthernetHeader: true,
		Address: tcpip.LinkAddress(device.HardwareAddr), RXChecksumOffload: true,
	}))

	host := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
	})
	host.CreateNIC(1, link)
	own := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: address(os.Args[2]).WithPrefix()}
	host.AddProtocolAddress(1, own, stack.AddressProperties{})
	host.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: 1}})

	server := tcpip.FullAddress{NIC: 1, Addr: address(os.Args[3]), Port: 80}
	connection := must(gonet.DialTCP(host, server, ipv4.ProtocolNumber))
	greeting := make([]byte, 100)
	fmt.Print(string(greeting[:must(connection.Read(greeting))]))
}
