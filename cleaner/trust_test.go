package cleaner

import (
	"bytes"
	"context"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/cleaner/internal/stack"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// idleCleaner reports success and writes nothing.
type idleCleaner struct{}

func (idleCleaner) Name() string                      { return "idle" }
func (idleCleaner) Run(context.Context, string) error { return nil }

// A loop device on another device is a layer that the cleaner does not know.
func TestStackWithAnUnknownLayerIsWrittenAndNotCalledClear(t *testing.T) {
	for name, c := range map[string]struct {
		plan    Plan
		method  string
		notices []NoticeKind
	}{
		"Auto":             {method: "Write"},
		"Discard":          {Plan{Settings: Settings{Method: MethodDiscard}}, "Write", []NoticeKind{NoticeFellBack}},
		"a custom cleaner": {Plan{External: idleCleaner{}}, "idle+Write", []NoticeKind{NoticeFellBack}},
	} {
		t.Run(name, func(t *testing.T) {
			below := testdisk.New(t, 4*mib).Filled(t)
			var remains string
			got := tryWipeWith(t, testdisk.Attach(t, below.Path, 512), c.plan, func(v *discovery.Opened, plan Plan) (Proof, error) {
				proof, err := Wipe(t.Context(), v, plan)
				remains = proof.Remains()
				return proof, err
			}).succeeded(t, c.notices...)
			want(t, "the method", got.Method, c.method)
			want(t, "the level", got.Level, LevelZeroed)
			want(t, "the layer is named", strings.Contains(remains, "a loop device on another device"), true)
			wantZeros(t, below)
		})
	}
}

// Only the guest has thin pools, so here the test gives the verdict on the stack.
func TestAVolumeThatWouldFillItsPoolIsNotWritten(t *testing.T) {
	disk := testdisk.New(t, 4*mib).Filled(t)
	before := disk.Contents(t)
	tryWipeWith(t, disk.Path, Plan{Settings: Settings{Method: MethodOverwrite}}, func(v *discovery.Opened, plan Plan) (Proof, error) {
		plan.Settings = plan.Settings.withDefaults()
		_, err := wipeDevice(t.Context(), &job{volume: v, plan: plan, trust: stack.Trust{NoRoom: "extend the pool"}})
		return Proof{}, err
	}).failed(t, nil, "extend the pool")
	want(t, "the volume is unchanged", bytes.Equal(before, disk.Contents(t)), true)
}
