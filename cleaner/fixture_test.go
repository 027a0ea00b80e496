package cleaner

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

const mib = testdisk.MiB

var must = testdisk.Must

func TestMain(m *testing.M) {
	playAgentIfAsked()
	testdisk.Main(m)
}

// with opens the volume at path for as long as use runs.
func with[T any](t testing.TB, path string, access discovery.Access, use func(*discovery.Opened) (T, error)) (T, error) {
	t.Helper()
	volume, err := discovery.Local().Volume(path)
	must(t, err)
	opened, err := discovery.Local().Open(path, volume.Identity, access)
	must(t, err)
	defer opened.Close()
	return use(opened)
}

// outcome is a Wipe's result, with all that it told its caller.
type outcome struct {
	Report
	err     error
	notices []NoticeKind
	saved   []Checkpoint
	last    Progress
}

func tryWipe(t testing.TB, path string, plan Plan) outcome {
	t.Helper()
	return tryWipeWith(t, path, plan, func(v *discovery.Opened, p Plan) (Proof, error) { return Wipe(t.Context(), v, p) })
}

func tryWipeWith(t testing.TB, path string, plan Plan, wipe func(*discovery.Opened, Plan) (Proof, error)) outcome {
	t.Helper()
	var o outcome
	recording := plan
	recording.Notice = func(n Notice) { o.notices = append(o.notices, n.Kind) }
	recording.Progress = func(p Progress) {
		if o.last = p; plan.Progress != nil {
			plan.Progress(p)
		}
	}
	recording.Save = func(c Checkpoint) error {
		if o.saved = append(o.saved, c); plan.Save != nil {
			return plan.Save(c)
		}
		return nil
	}
	proof, err := with(t, path, discovery.Erase, func(v *discovery.Opened) (Proof, error) {
		proof, err := wipe(v, recording)
		if proof.Identity().Matches(v.Volume().Identity) != (err == nil) {
			t.Errorf("proof for %v with error %v", proof.Identity(), err)
		}
		return proof, err
	})
	o.Report, o.err = proof.Report(), err
	return o
}

func (o outcome) succeeded(t testing.TB, notices ...NoticeKind) outcome {
	t.Helper()
	must(t, o.err)
	if !slices.Equal(slices.Compact(o.notices), notices) {
		t.Errorf("notices are %v, want %v", o.notices, notices)
	}
	return o
}

// failed checks the error's cause, unless that is nil, and its text.
func (o outcome) failed(t testing.TB, cause error, text string) outcome {
	t.Helper()
	if o.err == nil || cause != nil && !errors.Is(o.err, cause) || !strings.Contains(o.err.Error(), text) {
		t.Fatalf("error is %v, want %v with %q", o.err, cause, text)
	}
	return o
}

type readable interface{ Contents(testing.TB) []byte }

func wantZeros(t testing.TB, d readable) {
	t.Helper()
	if data := d.Contents(t); bytes.Count(data, []byte{0}) != len(data) {
		t.Errorf("byte %d is not zero", slices.IndexFunc(data, func(b byte) bool { return b != 0 }))
	}
}

func secretBytes(t testing.TB, d readable) int64 {
	t.Helper()
	return int64(bytes.Count(d.Contents(t), []byte(testdisk.Secret)) * len(testdisk.Secret))
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %+v, want %+v", what, got, want)
	}
}

func inspect(t testing.TB, path string, depth Depth) (Content, error) {
	t.Helper()
	return with(t, path, discovery.Peek, func(v *discovery.Opened) (Content, error) { return Inspection{Depth: depth}.Run(t.Context(), v) })
}

// found gives "" for a clean volume.
func found(t testing.TB, path string, depth Depth) string {
	t.Helper()
	content, err := inspect(t, path, depth)
	must(t, err)
	want(t, "Clean", content.Clean, content.Found == "")
	return content.Found
}

func shell(t testing.TB, dir, script string) string {
	t.Helper()
	return testdisk.Run(t, dir, "sh", "-ec", script)
}
