package transfer

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/medium"
)

func FuzzReceiver(f *testing.F) {
	f.Add(frames(f, piece{Length: scriptedSize}, piece{}))
	f.Add(frames(f, piece{Failed: scriptedSize}, piece{Length: page, Lost: []int64{0, 7}}, piece{}, piece{Length: page, Filled: 1}, make([]byte, page), piece{}))
	f.Add([]byte("\x03\x00\x00\x00\x02{}"))
	f.Fuzz(func(t *testing.T, stream []byte) { wantKnownError(t, receiveScript(t, stream)) })
}

func wantKnownError(t *testing.T, err error, others ...error) {
	_, known := errors.AsType[*failure](err)
	for _, other := range append(others, ErrProtocol) {
		known = known || errors.Is(err, other)
	}
	if err != nil && !known && !Interrupted(err) {
		t.Errorf("error is %v", err)
	}
}

const secret = "another tenant's"

// linkedTree opens a volume that has a file, a directory, and links to a file and a directory outside.
func linkedTree(f *testing.F) (top int, memory []byte) {
	dir := f.TempDir()
	must(f, os.MkdirAll(filepath.Join(dir, "volume", "dir"), 0o700))
	must(f, os.WriteFile(filepath.Join(dir, "volume", "file"), []byte("its own"), 0o600))
	must(f, os.WriteFile(filepath.Join(dir, "outside"), []byte(secret), 0o600))
	must(f, os.Symlink("../outside", filepath.Join(dir, "volume", "link")))
	must(f, os.Symlink("..", filepath.Join(dir, "volume", "up")))
	top, err := unix.Open(filepath.Join(dir, "volume"), openDirectory, 0)
	must(f, err)
	memory, release, err := medium.Buffers(readAhead*pieceSize, true)
	must(f, err)
	f.Cleanup(func() { release(); closeFD(top) })
	return top, memory
}

// FuzzRequests has no jail around the sender, so only its own checks keep it inside the volume.
func FuzzRequests(f *testing.F) {
	top, memory := linkedTree(f)
	about := func(v verb, n string) request { return request{Verb: v, Names: []name{name(n)}} }
	enter, read := request{Verb: verbEnter}, request{Verb: verbRead, Range: Range{0, 7}, Grain: page}
	f.Add(frames(f, enter, request{Verb: verbList}, about(verbExamine, "link"), about(verbEnter, "dir"), request{Verb: verbLeave}, about(verbOpen, "file"), read))
	f.Add(frames(f, enter, about(verbOpen, "link"), read))
	f.Add(frames(f, enter, about(verbEnter, "up"), about(verbOpen, "outside"), read))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var said bytes.Buffer
		s := &sender{wire: newWire(script{Reader: bytes.NewReader(stream), said: &said}), blocks: &blockReader{memory: memory}}
		s.tree = &treeReader{jail: &jail{top: top}, order: SendOrder{Pass: Warm}, damaged: -1, examiner: examiner{memory: memory, admit: s.order.Limiter.Wait}}
		defer s.tree.close()
		for {
			var r request
			if s.wire.receive(&r) != nil || r.Verb == verbRsync || r.Verb == verbRecheck || s.answer(t.Context(), r) != nil {
				break
			}
		}
		if bytes.Contains(said.Bytes(), []byte(secret[:7])) && !bytes.Contains(stream, []byte(secret[:7])) {
			t.Errorf("it has sent a file from outside the volume: %q", &said)
		}
	})
}

func FuzzListings(f *testing.F) {
	top, memory := linkedTree(f)
	file := entry{Name: name("file"), Attributes: attributes{Mode: unix.S_IFREG, Size: 7}}
	dir := entry{Name: name("dir"), Attributes: attributes{Mode: unix.S_IFDIR}}
	f.Add(frames(f, finding{}, listing{Entries: []entry{file}, End: true}, examination{Read: 7}, examination{Findings: []finding{{Attributes: file.Attributes}}}))
	f.Add(frames(f, finding{}, listing{Entries: []entry{{Name: name("link"), Fault: true}, dir}}, finding{}, listing{End: true}, listing{Fault: true}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		c := &comparison{purpose: toStamp, treeCopy: &treeCopy{wire: hearing(stream)}}
		c.examiner = examiner{memory: memory, admit: c.order.Limiter.Wait}
		wantKnownError(t, c.directory(t.Context(), top, nil), ErrSourceDead)
	})
}
