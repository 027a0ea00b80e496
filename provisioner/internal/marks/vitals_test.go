package marks

import (
	"testing"
	"time"
)

func TestOnlyNewsOfADiskIsWorthAWrite(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	vitals := func(change func(*Vitals)) Vitals {
		v := Vitals{ReadAt: now, WearsOut: now.Add(200 * day), Drives: []Drive{{PowerOnHours: new(5)}}, Faults: []Fault{{Code: "Hung", State: "Failed"}}}
		change(&v)
		return v
	}
	shown := vitals(func(*Vitals) {})
	for name, c := range map[string]struct {
		change func(*Vitals)
		write  bool
	}{
		"hours go by":             {func(v *Vitals) { v.ReadAt, v.Drives[0].PowerOnHours = now.Add(day), new(29) }, false},
		"the forecast moves":      {func(v *Vitals) { v.WearsOut = now.Add(91 * day) }, false},
		"it comes within 90 days": {func(v *Vitals) { v.WearsOut = now.Add(89 * day) }, true},
		"a fault ends":            {func(v *Vitals) { v.Faults[0].Until, v.Faults[0].Times = now, 1 }, true},
		"a member is replaced":    {func(v *Vitals) { v.Drives[0].Serial = "new" }, true},
	} {
		if got := vitals(c.change).Outdates(shown, now); got != c.write {
			t.Errorf("%s: %t", name, got)
		}
	}
	// The PV still says 200 days, but the disk has been spared since.
	if later := now.Add(150 * day); !vitals(func(v *Vitals) { v.WearsOut = later.Add(400 * day) }).Outdates(shown, later) {
		t.Error("a forecast that has become a false alarm is kept")
	}
}
