package led

import (
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// bays notes the LEDs that are switched. Each disk's bay has the disk's name.
type bays struct {
	switched []string
}

func (b *bays) Light(disk *discovery.BlockDevice, _ bool) error {
	b.switched = append(b.switched, disk.Name)
	return nil
}

func (*bays) Bay(disk *discovery.BlockDevice) discovery.Bay {
	return discovery.Bay{Name: disk.Name}
}

func TestOnlyTheFaultyMemberOfAStripeIsLit(t *testing.T) {
	a, b := &discovery.BlockDevice{Name: "bay-a"}, &discovery.BlockDevice{Name: "bay-b"}
	a.Disk.Slot, b.Disk.Slot = a.Name, b.Name
	for name, c := range map[string]struct {
		present    []*discovery.BlockDevice
		faulty, on bool
		switched   []string
	}{
		"one is at fault":              {[]*discovery.BlockDevice{a, b}, true, true, []string{"bay-b"}},
		"none is at fault":             {[]*discovery.BlockDevice{a, b}, false, true, []string{"bay-a", "bay-b"}},
		"the one at fault is gone":     {[]*discovery.BlockDevice{a}, true, true, nil},
		"switching off reaches either": {[]*discovery.BlockDevice{a, b}, true, false, []string{"bay-a", "bay-b"}},
	} {
		leds := &bays{}
		said := Switch(leds, leds, c.present, []marks.Disk{{ID: a.Disk.Key(), Slot: a.Name}, {ID: b.Disk.Key(), Slot: b.Name, Faulty: c.faulty}}, c.on)
		if !slices.Equal(leds.switched, c.switched) || !strings.Contains(said, "bay-b") || strings.Contains(said, "bay-a") != slices.Contains(c.switched, "bay-a") {
			t.Errorf("%s: it switched %v and said %q, want %v", name, leds.switched, said, c.switched)
		}
	}
}
