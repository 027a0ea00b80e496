package drive

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// ssd is what one drive tells of its use, to be read natively and through smartctl.
type ssd struct {
	attributes  []fact.Attribute
	wear, hours fact.Gauge
}

func (s ssd) natively() (*fact.Report, error) {
	var entries, thresholds [][]byte
	names := map[uint8]string{}
	for _, a := range s.attributes {
		entries = append(entries, attributeEntry(a.ID, 0x32, a.Current, a.Raw))
		thresholds = append(thresholds, []byte{a.ID, a.Threshold, 11: 0})
		names[a.ID] = a.Name
	}
	disk := sataSSD()
	disk["ata b0 d0"], disk["ata b0 d1"] = reply{data: summed(entries...)}, reply{data: summed(thresholds...)}
	for which, value := range map[statistic]fact.Gauge{statisticWear: s.wear, statisticHours: s.hours} {
		var entry uint64
		if value.Known {
			entry = 0xc0<<56 | uint64(value.Value)
		}
		binary.LittleEndian.PutUint64(disk[fmt.Sprintf("gpl 04 %02x", which.page)].data[which.offset:], entry)
	}
	return readATA(disk, false, func(string) (map[uint8]string, error) { return names, nil })
}

// bySmartctl adds the summaries that smartctl makes of the statistics.
func (s ssd) bySmartctl() (*fact.Report, error) {
	var rows, pages []string
	var summaries string
	for _, a := range s.attributes {
		rows = append(rows, fmt.Sprintf(`{"id":%d,"name":%q,"value":%d,"thresh":%d,"raw":{"value":%d}}`,
			a.ID, cmp.Or(a.Name, "Unknown_Attribute"), a.Current, a.Threshold, a.Raw))
	}
	if s.wear.Known {
		pages = append(pages, fmt.Sprintf(`{"number":7,"table":[{"offset":8,"value":%d}]}`, s.wear.Value))
		summaries += fmt.Sprintf(`"endurance_used":{"current_percent":%d},`, s.wear.Value)
	}
	if s.hours.Known {
		pages = append(pages, fmt.Sprintf(`{"number":1,"table":[{"offset":16,"value":%d}]}`, s.hours.Value))
		summaries += fmt.Sprintf(`"power_on_time":{"hours":%d},`, s.hours.Value)
	}
	return DecodeSmartctl(fmt.Appendf(nil, `{%s"smart_status":{"passed":true},"ata_smart_attributes":{"table":[%s]},"ata_device_statistics":{"pages":[%s]}}`,
		summaries, strings.Join(rows, ","), strings.Join(pages, ",")))
}

func (s ssd) want(t *testing.T, want fact.Gauge, gauge func(*fact.Report) fact.Gauge) {
	t.Helper()
	for source, read := range map[string]func() (*fact.Report, error){"natively": s.natively, "by smartctl": s.bySmartctl} {
		r, err := read()
		if err != nil {
			t.Fatalf("%s: %v", source, err)
		}
		if got := gauge(r); got != want {
			t.Errorf("%s: got %+v, want %+v", source, got, want)
		}
	}
}

func attribute(id uint8, name string, value uint8, raw uint64) []fact.Attribute {
	return []fact.Attribute{{ID: id, Name: name, Current: value, Raw: raw}}
}

func TestSATAWear(t *testing.T) {
	const leveling, wearout, life, micron = "Wear_Leveling_Count", "Media_Wearout_Indicator", "SSD_Life_Left", "Percent_Lifetime_Remain"
	var none fact.Gauge
	for name, c := range map[string]struct {
		attributes      []fact.Attribute
		statistic, want fact.Gauge
	}{
		"a value that counts down":          {attribute(177, leveling, 93, 140), none, known(7)},
		"one step above the floor":          {attribute(177, leveling, 2, 1900), none, known(98)},
		"Samsung's floor":                   {attribute(177, leveling, 1, 3100), none, known(100)},
		"Intel's floor":                     {attribute(233, wearout, 1, 0), none, known(100)},
		"no life left":                      {attribute(169, "Remaining_Lifetime_Perc", 0, 0), none, known(100)},
		"a guessed name at 0":               {attribute(233, wearout, 0, 31000), none, none},
		"a guessed name at 0 that tripped":  {[]fact.Attribute{{ID: 233, Name: wearout, Threshold: 1}}, none, known(100)},
		"a value that was never set":        {attribute(177, leveling, 253, 0), none, none},
		"a workload's wear":                 {attribute(226, "Workld_Media_Wearout", 1, 0), none, none},
		"the most worn of several":          {append(attribute(177, leveling, 60, 0), attribute(233, wearout, 100, 0)...), none, known(40)},
		"a new WD drive":                    {attribute(230, wearout, 1, 0x0004_0002_0004), none, known(0)},
		"a used WD drive whose value stays": {attribute(230, wearout, 100, 0x2010_1e32_2010), none, known(30)},
		"Phison's raw field":                {attribute(231, life, 100, 35), none, known(65)},
		"Silicon Motion's raw field":        {attribute(169, "Remaining_Lifetime_Perc", 100, 8), none, known(92)},
		"a raw field that is unused":        {attribute(231, life, 100, 0), none, known(0)},
		"a raw field that counts erases":    {attribute(177, leveling, 100, 8), none, known(0)},
		"Micron's value, wrapped around":    {attribute(202, micron, 226, 130), none, known(130)},
		"Micron's, past what a byte holds":  {attribute(202, "Perc_Rated_Life_Used", 56, 300), none, known(255)},
		"Micron's, with another raw field":  {attribute(202, micron, 100, 0x2300), none, known(0)},
		"Dell's attribute":                  {attribute(245, "", 70, 0), none, known(30)},
		"its ID on another maker's drive":   {attribute(245, "", 100, 700000), none, none},
		"its ID under another name":         {attribute(245, "Max_Erase_Count", 70, 0), none, none},

		"the statistic alone":               {nil, known(12), known(12)},
		"a statistic above the attribute":   {attribute(177, leveling, 1, 3100), known(160), known(160)},
		"a statistic below the attribute":   {attribute(231, life, 3, 97), known(2), known(2)},
		"a statistic of 0":                  {attribute(233, wearout, 1, 100), known(0), known(0)},
		"a statistic stuck at 255":          {attribute(233, wearout, 96, 0), known(255), known(4)},
		"255 with nothing to confirm it":    {attribute(233, wearout, 0, 2000), known(255), none},
		"255 on a drive that is worn out":   {attribute(177, leveling, 1, 9000), known(255), known(255)},
		"Micron's statistic, left behind":   {attribute(202, micron, 206, 150), known(3), known(150)},
		"Micron's attribute, left behind":   {attribute(202, micron, 0, 100), known(210), known(210)},
		"Micron's ID, counting another way": {attribute(202, micron, 20, 20), known(5), known(5)},
	} {
		t.Run(name, func(t *testing.T) {
			ssd{attributes: c.attributes, wear: c.statistic}.want(t, c.want, func(r *fact.Report) fact.Gauge { return r.Wear })
		})
	}
}

func TestPowerOnHoursAreTheLargerCount(t *testing.T) {
	for name, c := range map[string]struct {
		raw             uint64
		statistic, want fact.Gauge
	}{
		"a statistic left at 0":          {21000, known(0), known(21000)},
		"an attribute that wrapped":      {500, known(66036), known(66036)},
		"an attribute with a false zero": {900_000, known(5200), known(5200)},
		"no statistic":                   {21000, fact.Gauge{}, known(21000)},
	} {
		t.Run(name, func(t *testing.T) {
			drive := ssd{attributes: attribute(9, "Power_On_Hours", 100, c.raw), hours: c.statistic}
			drive.want(t, c.want, func(r *fact.Report) fact.Gauge { return r.PowerOnHours })
		})
	}
}

func TestSmartctlReportsThatTellNoWear(t *testing.T) {
	for name, text := range map[string]string{
		"a hard disk":            `{"rotation_rate":7200,"ata_smart_attributes":{"table":[{"id":233,"name":"Media_Wearout_Indicator","value":1}]}}`,
		"a value that is absent": `{"ata_smart_attributes":{"table":[{"id":209,"name":"Remaining_Lifetime_Perc","raw":{"value":97}}]}}`,
		"a summary of an unused value": `{"endurance_used":{"current_percent":100},
			"ata_smart_attributes":{"table":[{"id":177,"name":"Wear_Leveling_Count","value":0}]}}`,
	} {
		if got, err := DecodeSmartctl([]byte(text)); err != nil || got.Wear.Known {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}
