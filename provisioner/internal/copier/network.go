package copier

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"syscall"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
	"github.com/diskwarden/diskwarden/provisioner/internal/transfer"
)

// Ports is how many copies a node receives at once from other nodes. Each has a port of its own.
const Ports = 8

// Network says where this agent is reached.
type Network struct {
	// Host is that of --listen-address. PodIP stands in for it if that is every address.
	Host, PodIP string
	// FirstPort is the first of the Ports. With 0 the kernel chooses.
	FirstPort uint16
}

var errNoAddress = errors.New("the spare's agent does not know its own address; set MY_POD_IP from status.podIP, or give --listen-address a host")

func (n Network) ownAddress() (string, error) {
	ip, err := netip.ParseAddr(n.Host)
	everyAddress := n.Host == "" || err == nil && ip.IsUnspecified()
	switch {
	case !everyAddress:
		return n.Host, nil
	case n.PodIP == "":
		return "", errNoAddress
	default:
		return n.PodIP, nil
	}
}

type copyKey struct {
	id marks.CopyID
	transfer.Key
}

func (c *Copier) key(pv string, id marks.CopyID) (transfer.Key, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held := c.keys[pv]; held.id == id {
		return held.Key, nil
	}
	key, err := transfer.NewKey()
	if err == nil {
		c.keys[pv] = copyKey{id, key}
	}
	return key, err
}

// Fingerprint is that of the PV's key for the copy, which is made when it is first asked for.
func (c *Copier) Fingerprint(pv string, id marks.CopyID) (string, error) {
	key, err := c.key(pv, id)
	return string(key.Fingerprint()), err
}

// Forget drops the PV's key.
func (c *Copier) Forget(pv string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.keys, pv)
}

func dial(ctx context.Context, peer marks.CopyReport, key transfer.Key, source *discovery.Opened, order transfer.SendOrder) error {
	err := transfer.Send(ctx, peer.Address, key, transfer.Fingerprint(peer.Fingerprint), source, order)
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" && failed.Timeout() {
		return fmt.Errorf("%w; if a NetworkPolicy or a firewall applies, let the agents reach each other on that port", err)
	}
	return err
}

// listen keeps the port open for this one pass.
func (c *Copier) listen(ctx context.Context, end End, spare *discovery.Opened, order transfer.Order, listening func(string)) (transfer.Result, error) {
	host, err := c.network.ownAddress()
	if err != nil {
		return transfer.Result{}, err
	}
	key, err := c.key(end.Order.Spare.Name, end.Order.ID)
	if err != nil {
		return transfer.Result{}, err
	}
	listener, err := c.network.listen(key, transfer.Fingerprint(end.Peer.Fingerprint))
	if err != nil {
		return transfer.Result{}, interrupted(err)
	}
	defer func() { _ = listener.Close() }() // nothing is left to send
	_, port, err := net.SplitHostPort(listener.Addr().String())
	if err != nil {
		return transfer.Result{}, err
	}
	listening(net.JoinHostPort(host, port))
	return listener.Receive(ctx, spare, order)
}

// listen takes the first port that is free.
func (n Network) listen(key transfer.Key, peer transfer.Fingerprint) (listener *transfer.Listener, err error) {
	for i := range Ports {
		listener, err = transfer.Listen(net.JoinHostPort(n.Host, strconv.Itoa(int(n.FirstPort)+i)), key, peer)
		if !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return listener, err
}
