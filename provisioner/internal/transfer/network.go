package transfer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
)

const (
	handshakeTimeout = 10 * time.Second
	// maxStrangers bounds the connections that have shown no key yet. The oldest
	// gives way, so idle ones cannot keep the peer out.
	maxStrangers = 64
	acceptAgain  = 100 * time.Millisecond
)

// Send gives source to the agent that listens at address. It returns nil once
// that agent has finished the pass, and otherwise that agent's error if it hears of it.
func Send(ctx context.Context, address string, key Key, peer Fingerprint, source *discovery.Opened, o SendOrder) error {
	config, err := key.config(peer)
	if err != nil {
		return err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: handshakeTimeout}, Config: config}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%w: cannot reach the spare's agent at %s: %w", ErrInterrupted, address, err)
	}
	return send(ctx, conn, source, o)
}

// Listener waits for one peer.
type Listener struct {
	socket net.Listener
	config *tls.Config
	// proven hands over the peer's connections.
	proven  chan net.Conn
	open    context.Context
	shut    context.CancelFunc
	running sync.WaitGroup

	mu        sync.Mutex
	strangers []net.Conn
}

// Listen opens a port on which only the holder of peer's key is heard.
func Listen(address string, key Key, peer Fingerprint) (*Listener, error) {
	config, err := key.config(peer)
	if err != nil {
		return nil, err
	}
	socket, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen for the source's agent: %w", err)
	}
	l := &Listener{socket: socket, config: config, proven: make(chan net.Conn)}
	l.open, l.shut = context.WithCancel(context.Background())
	l.running.Go(l.accept)
	return l, nil
}

// Addr is where it listens.
func (l *Listener) Addr() net.Addr { return l.socket.Addr() }

// Close shuts the port, and ends a Receive that still waits for the peer.
func (l *Listener) Close() error {
	l.shut()
	defer l.running.Wait()
	return l.socket.Close()
}

// Receive waits for the peer's Send, and is then like Local.
func (l *Listener) Receive(ctx context.Context, spare *discovery.Opened, o Order) (Result, error) {
	for {
		select {
		case conn := <-l.proven:
			if result, err := receive(ctx, conn, spare, o); !errors.Is(err, errNoGreeting) {
				return result, err
			}
		case <-ctx.Done():
			return Result{}, stopped(ctx)
		case <-l.open.Done():
			return Result{}, fmt.Errorf("%w: %w", ErrInterrupted, net.ErrClosed)
		}
	}
}

func (l *Listener) accept() {
	for l.open.Err() == nil {
		conn, err := l.socket.Accept()
		if err == nil {
			l.meet(conn)
			l.running.Go(func() { l.vet(conn) })
		} else if !errors.Is(err, net.ErrClosed) {
			time.Sleep(acceptAgain) // such as for want of descriptors
		}
	}
}

func (l *Listener) meet(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.strangers = append(l.strangers, conn); len(l.strangers) > maxStrangers {
		_ = l.strangers[0].Close()
		l.strangers = slices.Delete(l.strangers, 0, 1)
	}
}

func (l *Listener) forget(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.strangers = slices.DeleteFunc(l.strangers, func(c net.Conn) bool { return c == conn })
}

// vet hands the connection to a Receive if it is the peer's, and one comes in time.
func (l *Listener) vet(conn net.Conn) {
	ctx, cancel := context.WithTimeout(l.open, handshakeTimeout)
	defer cancel()
	secured := tls.Server(conn, l.config)
	err := secured.HandshakeContext(ctx)
	l.forget(conn)
	if err == nil {
		select {
		case l.proven <- secured:
			return
		case <-ctx.Done():
		}
	}
	_ = conn.Close()
}
