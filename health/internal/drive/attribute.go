package drive

import (
	"cmp"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

const idPowerOnTime = 9

// counterAttributes gives, for each ID that usually counts errors, the words
// of which its name must have one.
var counterAttributes = map[uint8]struct {
	counter fact.Counter
	words   []string
}{
	5:   {fact.Reallocated, []string{"realloc", "retire", "retried", "bad", "remap"}},
	187: {fact.Uncorrectable, []string{"unc", "_ue_"}},
	188: {fact.CommandTimeouts, []string{"timeout"}},
	197: {fact.Pending, []string{"pending"}},
	198: {fact.OfflineUncorrectable, []string{"unc", "uerr"}},
	199: {fact.LinkErrors, []string{"crc"}},
}

// errorCount undoes vendor packing. Seagate keeps three counters in 188 and
// others put more beside 5 and 187; the count is the low 16 bits. In 197 and
// 198 a count can be larger, but never reaches the top 16 bits.
func errorCount(a fact.Attribute, c fact.Counter) uint64 {
	wide := c == fact.Pending || c == fact.OfflineUncorrectable || c == fact.LinkErrors
	if wide && a.Raw>>32 == 0 {
		return a.Raw
	}
	return a.Raw & 0xffff
}

// tripped ignores a threshold of 0, which never trips, and those of 254 and 255,
// which no valid value could pass.
func tripped(a fact.Attribute) bool {
	return a.Threshold != 0 && a.Threshold < 0xfe && a.Current <= a.Threshold
}

// TakeAttributes puts what ATA attributes say into a report, with vendor packing undone.
// It leaves wear to takeUsage.
func TakeAttributes(r *fact.Report, attributes []fact.Attribute) {
	var seen [256]bool
	for _, a := range attributes {
		if seen[a.ID] {
			continue
		}
		seen[a.ID] = true
		if known, ok := counterAttributes[a.ID]; ok && (a.Name == "" || a.Named(known.words...)) {
			r.Count(known.counter, errorCount(a, known.counter))
		}
		standsIn := a.ID == fact.IDAirflowTemperature && !r.Temperature.Known
		if a.IsTemperature() && (a.ID == fact.IDTemperature || standsIn) {
			r.Temperature = cmp.Or(celsius(int(a.Raw&0xff)), r.Temperature)
		}
		// Other names count minutes or seconds, and some drives keep more above the hours.
		if a.ID == idPowerOnTime && (a.Name == "" || a.Named("hours")) {
			r.PowerOnHours = hours(a.Raw & 0xffffff)
		}
		if tripped(a) {
			a.Name = cmp.Or(a.Name, "unnamed")
			r.Tripped = append(r.Tripped, a)
		}
	}
}
