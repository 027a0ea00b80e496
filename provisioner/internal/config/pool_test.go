package config_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
)

func TestAClassAppliesOnlyWhereAllOfItsNodeSelectorMatches(t *testing.T) {
	loaded := mustParse(t, "storageClassMap", fast+"db: {devices: [{minSize: 1}], nodeSelector: {pool: db, rack: 0123456789, spare: ''}}")
	disk := discovery.Candidate{Device: &discovery.BlockDevice{Size: 1}}
	for _, c := range []struct {
		labels  map[string]string
		applies bool
	}{
		{map[string]string{"pool": "db", "rack": "0123456789", "spare": "", "other": "x"}, true},
		{map[string]string{"pool": "db", "rack": "0123456789"}, false},
		{map[string]string{"pool": "web", "rack": "0123456789", "spare": ""}, false},
		{nil, false},
	} {
		here := loaded.OnNode(c.labels)
		if db := here.Classes["db"]; db.Applies() != c.applies || db.Selects(disk) != c.applies || !here.Classes["fast"].Applies() {
			t.Errorf("on %v the class applies: %t, and selects the disk: %t", c.labels, db.Applies(), db.Selects(disk))
		}
	}
	if loaded.Classes["db"].Applies() {
		t.Error("the class applies before any node is known")
	}
}

func TestAClassesLabelsWinAndAreChecked(t *testing.T) {
	cfg, err := config.Parse([]config.File{{Key: "labelsForPV", Text: "{tier: any, site: a}"}, {Key: "storageClassMap", Text: fast + "  labelsForPV: {tier: gold}"}}, "/state")
	if err != nil {
		t.Fatal(err)
	}
	if got := cfg.LabelsFor(cfg.Classes["fast"]); !maps.Equal(got, map[string]string{"tier": "gold", "site": "a"}) {
		t.Errorf("got %v", got)
	}
	for field, want := range map[string]string{
		"labelsForPV: {diskwarden.io/node: x}": "the agent's own",
		"nodeSelector: {pool: a b}":            "fast.nodeSelector.pool (line 4): is not a usable label",
	} {
		if _, err := parse("storageClassMap", fast+"  "+field); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", field, err, want)
		}
	}
}
