package transfer

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"

	"github.com/diskwarden/diskwarden/cleaner/medium"
)

// script is a peer that says its part and hears nothing.
type script struct {
	net.Conn
	io.Reader
	said io.Writer
}

func (s script) Read(buf []byte) (int, error)  { return s.Reader.Read(buf) }
func (s script) Write(buf []byte) (int, error) { return s.said.Write(buf) }

// frames encodes messages, and byte slices as data.
func frames(t testing.TB, parts ...any) []byte {
	var said bytes.Buffer
	w := newWire(script{said: &said})
	for _, part := range parts {
		if data, ok := part.([]byte); ok {
			must(t, w.write(frameData, data))
		} else {
			must(t, w.send(part))
		}
	}
	return said.Bytes()
}

func hearing(stream []byte) *wire {
	return newWire(script{Reader: bytes.NewReader(stream), said: io.Discard})
}

const scriptedSize = 2 * page

// receiveScript copies into a file, which would grow if a write went astray.
func receiveScript(t *testing.T, stream []byte) error {
	spare, err := os.Create(t.TempDir() + "/spare")
	must(t, err)
	defer spare.Close()
	must(t, spare.Truncate(scriptedSize))
	from := greeting{Shape: Shape{Size: scriptedSize, Sector: 512}}
	report, copyErr := copyBlocks(t.Context(), hearing(stream), from, medium.Medium{Fd: int(spare.Fd()), Size: scriptedSize, Block: 512}, Order{})
	info, err := spare.Stat()
	must(t, err)
	want(t, "the spare's size", info.Size(), scriptedSize)
	if copyErr == nil {
		want(t, "BytesVerified", report.BytesVerified, scriptedSize)
	}
	return copyErr
}

func TestPiecesOutOfBoundsAreRefused(t *testing.T) {
	failed := piece{Failed: scriptedSize}
	for what, stream := range map[string][]byte{
		"too long":           frames(t, piece{Length: scriptedSize + page}),
		"negative":           frames(t, piece{Length: -1}),
		"beyond the end":     frames(t, piece{Length: scriptedSize}, piece{Length: page}),
		"too much data":      frames(t, piece{Length: scriptedSize, Filled: 1}, make([]byte, scriptedSize+1)),
		"too little data":    frames(t, piece{Length: scriptedSize, Filled: 1}, make([]byte, 1)),
		"no progress":        frames(t, piece{}),
		"a sector elsewhere": frames(t, failed, piece{Length: page, Lost: []int64{8}}),
		"a huge message":     {byte(frameMessage), 0xff, 0xff, 0xff, 0xff},
	} {
		if err := receiveScript(t, stream); !errors.Is(err, ErrProtocol) {
			t.Errorf("%s: error is %v", what, err)
		}
	}
}

func TestNamesThatLeadElsewhereAreRefusedByBothSides(t *testing.T) {
	for _, n := range []name{name(".."), name("."), name("a/b"), name("/etc"), name("a\x00"), {}} {
		c := &comparison{treeCopy: &treeCopy{wire: hearing(frames(t, listing{Entries: []entry{{Name: n}}}))}}
		if err := c.contents(t.Context(), -1); !errors.Is(err, ErrProtocol) {
			t.Errorf("a listing of %q gives %v", n, err)
		}
		s := &sender{tree: &treeReader{entered: []*os.File{nil}}}
		if err := s.answer(t.Context(), request{Verb: verbEnter, Names: []name{n}}); !errors.Is(err, ErrProtocol) {
			t.Errorf("a request for %q gives %v", n, err)
		}
	}
}
