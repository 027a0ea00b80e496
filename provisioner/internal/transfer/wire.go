package transfer

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
)

// wireVersion changes with anything that the two sides must agree on.
const wireVersion = 1

// A frame is its kind, the length of its payload in 4 bytes, and the payload.
type frameKind byte

const (
	frameMessage frameKind = iota + 1 // JSON
	frameData                         // a volume's bytes, or rsync's; an empty one ends rsync's
	frameFailure                      // a failure, as JSON; nothing follows
)

const (
	maxMessage = 256 << 10
	// farewell is how long a side that has ended waits for the other to hear why.
	farewell = 2 * time.Second
)

// greeting is the sender's first message. After it, the sender only answers.
type greeting struct {
	Version int
	Pass    Pass
	Shape   Shape
	// Identity tells one source from another.
	Identity uint64
	// Written is a device's count of writes, which must not move while it is copied.
	Written discovery.Written
	// Used is about how many bytes a mounted volume holds. HidesLostAndFound says that its own is left out.
	Used              int64
	HidesLostAndFound bool
}

type verb string

const (
	verbRead    verb = "read"    // Range, Grain and Careful: pieces
	verbRsync   verb = "rsync"   // rsync's own stream, both ways
	verbEnter   verb = "enter"   // one name, or none for the top: its finding
	verbList    verb = "list"    // a listing of the entered directory's next names
	verbExamine verb = "examine" // names: examinations
	verbOpen    verb = "open"    // one name, which verbRead then reads: its Shape
	verbLeave   verb = "leave"   // no answer
	verbRecheck verb = "recheck" // an empty answer, if the source is still at rest
	verbDone    verb = "done"    // no answer
)

type request struct {
	Verb    verb
	Range   Range  `json:",omitzero"`
	Grain   int64  `json:",omitempty"`
	Careful bool   `json:",omitempty"`
	Names   []name `json:",omitempty"`
}

// failure is the other side's error.
type failure struct {
	Text   string
	Causes []string
}

func (f *failure) Error() string { return discovery.Printable(f.Text[:min(len(f.Text), 8<<10)]) }

func (f *failure) Is(target error) bool { return slices.Contains(f.Causes, target.Error()) }

// wire carries frames. One goroutine may read while another writes.
type wire struct {
	conn    net.Conn
	message []byte
}

func newWire(conn net.Conn) *wire { return &wire{conn: conn} }

// close does not let TLS say goodbye, which could block.
func (w *wire) close() {
	conn := w.conn
	if secured, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = secured.NetConn()
	}
	_ = conn.Close()
}

func broken(err error) error {
	if refusedKey(err) {
		return fmt.Errorf("%w: %w", ErrInterrupted, ErrWrongKey)
	}
	return fmt.Errorf("%w: the connection broke: %w", ErrInterrupted, err)
}

func (w *wire) write(kind frameKind, payload []byte) error {
	frame := binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(len(payload)))
	if kind != frameData {
		frame, payload = append(frame, payload...), nil
	}
	_, err := w.conn.Write(frame)
	if err == nil && len(payload) > 0 {
		_, err = w.conn.Write(payload)
	}
	if err != nil {
		return broken(err)
	}
	return nil
}

func (w *wire) sendAs(kind frameKind, message any) error {
	payload, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return w.write(kind, payload)
}

func (w *wire) send(message any) error { return w.sendAs(frameMessage, message) }

// read gives the payload of a frame of that kind, in buf if it is data.
func (w *wire) read(want frameKind, buf []byte) ([]byte, error) {
	var header [5]byte
	if _, err := io.ReadFull(w.conn, header[:]); err != nil {
		return nil, broken(err)
	}
	kind, length := frameKind(header[0]), int64(binary.BigEndian.Uint32(header[1:]))
	if kind != frameData && length <= maxMessage {
		w.message = slices.Grow(w.message[:0], int(length))
		buf = w.message[:length]
	}
	expected := kind == want || kind == frameFailure
	if !expected || length > int64(len(buf)) {
		return nil, fmt.Errorf("%w: a frame of kind %d and %d bytes", ErrProtocol, kind, length)
	}
	if _, err := io.ReadFull(w.conn, buf[:length]); err != nil {
		return nil, broken(err)
	}
	if kind == frameFailure {
		var theirs failure
		if err := decode(buf[:length], &theirs); err != nil {
			return nil, err
		}
		return nil, &theirs
	}
	return buf[:length], nil
}

func decode(payload []byte, message any) error {
	if json.Unmarshal(payload, message) != nil {
		return fmt.Errorf("%w: a message makes no sense", ErrProtocol)
	}
	return nil
}

func (w *wire) receive(message any) error {
	payload, err := w.read(frameMessage, nil)
	if err != nil {
		return err
	}
	return decode(payload, message)
}

func (w *wire) ask(r request, answer any) error {
	if err := w.send(r); err != nil {
		return err
	}
	return w.receive(answer)
}

// conclude tells the other side how the copy has ended, if it still listens. It
// reads on meanwhile, since the other side may have to finish a write first.
func (w *wire) conclude(outcome error) {
	if _, theirs := errors.AsType[*failure](outcome); theirs {
		return
	}
	_ = w.conn.SetDeadline(time.Now().Add(farewell))
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_, _ = io.Copy(io.Discard, w.conn)
	}()
	defer func() { <-drained }()
	if outcome == nil {
		_ = w.send(request{Verb: verbDone})
		return
	}
	ours := failure{Text: outcome.Error()}
	for _, cause := range causes {
		if errors.Is(outcome, cause) {
			ours.Causes = append(ours.Causes, cause.Error())
		}
	}
	_ = w.sendAs(frameFailure, ours)
}
