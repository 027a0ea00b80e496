package health

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
)

func TestReleasedHistoryFormat(t *testing.T) {
	const released = `{"faults":[{"code":"Hung","state":"Failed","text":"t","evidence":"transient","scope":"path:p","subject":"s","since":"2030-01-01T00:00:00Z"}],` +
		`"baselines":{"pending":{"value":3,"since":"2030-01-01T00:00:00Z","accepted":2}},"predictedSince":"2030-01-01T00:00:00Z",` +
		`"suspect":{"start":4096,"size":512},"kernel":[{"boot":"b","name":"sda","diskseq":9,"seq":77}],"kernelErrors":4,` +
		`"wear":[{"at":"2030-01-01T00:00:00Z","percent":5}],"patrol":{"offset":8,"finished":"2030-01-01T00:00:00Z"}}`
	var h History
	must(t, json.Unmarshal([]byte(released), &h))
	again, err := json.Marshal(h)
	if err != nil || string(again) != released || h.Suspect != (discovery.Extent{Start: 4096, Size: 512}) {
		t.Errorf("it now reads %s, %v", again, err)
	}
}

func TestBadConfigNamesEachKey(t *testing.T) {
	cfg := DefaultConfig()
	must(t, cfg.Validate())
	cfg.Interval, cfg.MaxPredictedPercent, cfg.Patrol.Rate, cfg.Thresholds.Pending = 0, 101, 8, -1
	cfg.Smartctl.Disks = []SmartctlDisk{{Match: "[", Types: []string{"--smart=off"}, Device: "-x", Redundancy: 1}}
	err := cfg.Validate()
	for key := range strings.FieldsSeq(`interval maxPredictedPercent patrol.rate thresholds.pending
		smartctl.disks[0].match smartctl.disks[0].types smartctl.disks[0].device smartctl.disks[0].redundancy`) {
		if err == nil || !strings.Contains(err.Error(), "health."+key+" ") {
			t.Errorf("%s is not named in: %v", key, err)
		}
	}
}
