package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
)

const fast = "fast:\n  hostDir: /mnt/fast\n  mountDir: /disks\n"

func parse(key, text string) (*config.Config, error) {
	return config.Parse([]config.File{{Key: key, Text: text}}, "/state")
}

func mustParse(t *testing.T, key, text string) *config.Config {
	t.Helper()
	cfg, err := parse(key, text)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func utf16(t *testing.T, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestAClassIsReadAsPeopleWriteIt(t *testing.T) {
	want := map[string]*config.Class{"fast": {
		Name: "fast", HostDir: "/mnt/fast", MountDir: "/disks", VolumeMode: corev1.PersistentVolumeFilesystem,
		AccessMode: corev1.ReadWriteOnce, NamePattern: "*", ExistingData: config.Hold, RemoveAbsent: config.Approval, DegradedDisks: config.Offer,
		UnzeroedPools: config.Withhold, Capacity: config.Share,
	}}
	for name, text := range map[string]string{
		"plain":            fast,
		"CRLF":             strings.ReplaceAll(fast, "\n", "\r\n"),
		"a BOM":            "\ufeff" + fast,
		"UTF-16":           utf16(t, fast),
		"letter case":      "fast:\n  HOSTDIR: /mnt/fast\n  mountdir: /disks\n  volumeMode: filesystem\n",
		"trailing slashes": "fast: {hostDir: /mnt/fast/, mountDir: /disks//}",
		"JSON":             `{"fast": {"hostDir": "/mnt/fast", "mountDir": "/disks"}}`,
		"indented":         "    " + strings.ReplaceAll(fast, "\n", "\n    "),
		"document marks":   "---\n# “fast” disks\n" + fast + "---\n",
		"empty values":     fast + "  fsType:\n  blockCleanerCommand:\n",
		"a merge":          "fast:\n  <<: {hostDir: /old, mountDir: /disks}\n  hostDir: /mnt/fast\n",
	} {
		t.Run(name, func(t *testing.T) {
			cfg := mustParse(t, "storageClassMap", text)
			if diff := cmp.Diff(want, cfg.Classes); diff != "" || len(cfg.Warnings) > 0 {
				t.Errorf("(-want +got)\n%s\nwarnings: %q", diff, cfg.Warnings)
			}
		})
	}
}

func TestValues(t *testing.T) {
	for _, c := range []struct {
		key, text string
		holds     func(*config.Config) bool
	}{
		{"useJobForCleaning", "yes\n", func(c *config.Config) bool { return c.UseJobForCleaning }},
		{"UseNodeNameOnly", `"True"`, func(c *config.Config) bool { return c.UseNodeNameOnly }},
		{"setPVOwnerRef", "", func(c *config.Config) bool { return !c.SetPVOwnerRef }},
		{"minResyncPeriod", "1m30s", func(c *config.Config) bool { return c.MinResyncPeriod == 90*time.Second }},
		{"labelsForPV", "tier: 1\nssd: yes", func(c *config.Config) bool { return c.LabelsForPV["tier"] == "1" && c.LabelsForPV["ssd"] == "true" }},
		{"nodeLabelsForPV", "rack", func(c *config.Config) bool { return cmp.Equal(c.NodeLabelsForPV, []string{"rack"}) }},
		{"jobTolerations", "- {key: k, tolerationSeconds: 5}", func(c *config.Config) bool { return *c.JobTolerations[0].TolerationSeconds == 5 }},
		{"health", "retireAfter: 0", func(c *config.Config) bool { return c.Health.RetireAfter == 0 && c.Health.Interval == 10*time.Second }},
		{"wiping", "bandwidth: 6G", func(c *config.Config) bool { return c.Wiping.Bandwidth == 6e9 }},
		{"wiping", "bandwidth: 6 GiB", func(c *config.Config) bool { return c.Wiping.Bandwidth == 6<<30 }},
		{"storageClassMap", "nvme: {devices: {transport: nvme}}", func(c *config.Config) bool { return c.Classes["nvme"].MountDir == "/state/devices/nvme" }},
		{"storageClassMap", fast + "  namePattern: sd*,,nvme?n1", func(c *config.Config) bool {
			class := c.Classes["fast"]
			return class.Takes("sdb") && class.Takes("nvme0n1") && !class.Takes("md0")
		}},
	} {
		if cfg := mustParse(t, c.key, c.text); !c.holds(cfg) {
			t.Errorf("%s: %q was read as %+v", c.key, c.text, cfg)
		}
	}
}

func TestAMistakeIsNamedWithItsLineAndFix(t *testing.T) {
	const classes = "storageClassMap"
	for _, c := range []struct{ key, text, want string }{
		{classes, "fast:\n  hostDir: /a\n", "storageClassMap.fast.mountDir (line 1): is missing; set it to"},
		{classes, "fast:\n  hostDir: /a\n  mountDr: /a\n", "did you mean mountDir?"},
		{classes, "fast:\n  hostDir: mnt\n  mountDir: /a\n", `hostDir (line 2): "mnt" is not an absolute path`},
		{classes, "fast:\n  hostDir: /\n  mountDir: /a\n", "is the root directory"},
		{classes, fast + "  volumeMode: Raw\n", "volumeMode (line 4): \"Raw\" is not a choice here; use one of [Filesystem Block]"},
		{classes, fast + "  hostDir: /b\n", "hostDir (line 4): already given on line 2"},
		{classes, fast + "  blockCleanerCommand: []\n", "blockCleanerCommand (line 4): is empty"},
		{classes, fast + "  namePattern: '['\n", "namePattern (line 4)"},
		{classes, fast + "  namePattern: *\n", "quote a value that starts with *"},
		{classes, fast + "  fsType: “xfs”\n", "line 4 has a typographic quote"},
		{classes, utf16(t, fast+"  fsType: “xfs”\n"), "line 4 has a typographic quote"},
		{classes, fast + "\tfsType: xfs\n", "spaces, no tabs"},
		{classes, fast + "  wipe:\n    method: Overwrite\n    passes: 1000\n", "wipe (line 6)"},
		{classes, fast + "  firstCheck: BurnIn\n  selector: [{matchFields: []}]\n", "firstCheck (line 4): cannot be BurnIn with selector"},
		{classes, fast + "  existingData: Wipe\n  selector: [{matchFields: []}]\n", "existingData (line 4): cannot be used with selector"},
		{classes, fast + "slow: {hostDir: /mnt/slow, mountDir: /disks}\n", "is also the mountDir of fast"},
		{classes, fast + "---\nslow: {}\n", "second YAML document"},
		{classes, "- fast", "wants a mapping"},
		{classes, fast + "  wipe: {dealy: 1h}\n", "wipe.dealy (line 4): unknown key; did you mean delay?"},
		{classes, fast + "  devices:\n    - excludes: [S1]\n", "excludes (line 5): unknown key; did you mean exclude?"},
		{classes, fast + "  prepare: {encrypted: true}\n", "did you mean encrypt?"},
		{classes, fast + "  firstCheck: Quick\n", "use one of [Full Sample BurnIn]"},
		{"storageClasMap", fast, "did you mean storageClassMap?"},
		{"health.yaml", "", "did you mean health?"},
		{"README", "x", "README: unknown key; remove it, or use one of storageClassMap,"},
		{"health", "timeout: 20s\ninterval: 10\n", `health.interval (line 2): "10" is not a duration; write it with a unit`},
		{"health", "timeout: 20s\ninterval: -1s\n", "health (line 2)"},
		{"wiping", "bandwidth: 500m", "is not a size"},
		{"wiping", "parallel: 0", "must be at least 1"},
		{"useAlphaAPI", "maybe", "neither true nor false"},
		{"labelsForPV", "diskwarden.io/node: x", "the agent's own"},
		{"labelsForPV", "&a {<<: *a}", "remove the aliases"},
		{"labelsForPV", "<<: &a [*a]", "remove the aliases"},
	} {
		if _, err := parse(c.key, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %q gave %v, want an error that says %q", c.key, c.text, err, c.want)
		}
	}
}

func TestASmallFileCannotCostMuch(t *testing.T) {
	numbered := func(count int, format string) string {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, format+"\n", i)
		}
		return text.String()
	}
	long := strings.Repeat("k", 500_000)
	for _, c := range []struct{ key, text, want string }{
		{"labelsForPV", "x: &s " + long + "\n" + numbered(20_000, "l%d: *s"), "remove the aliases"},
		{"storageClassMap", "? " + long + "\n: {blockCleanerCommand: [" + strings.Repeat("a,", 90_000) + "]}", "a key is longer"},
		{"storageClassMap", "x: {devices: &s [" + strings.Repeat("~,", 200_000) + "]}\n" + numbered(9000, "c%d: {devices: *s}"), "remove the aliases"},
		{"storageClassMap", "x: &s {" + strings.Repeat("k", 500) + ": 1}\n" + numbered(30_000, "c%d: *s"), "unknown key"},
		{"storageClassMap", "x: &s {wipe: {passes: -1}}\n" + numbered(15_000, "c%d: *s"), "passes"},
		{"storageClassMap", "x: {hostDir: /a, mountDir: /a, namePattern: '" + strings.Repeat("a ,", 300_000) + "'}", "fewer and wider globs"},
		{"wiping", "bandwidth: 1e-999999999", "is not a size"},
		{"wiping", "bandwidth: 1e99", "is not a size"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := parse(c.key, c.text)
		runtime.ReadMemStats(&after)
		if used := (after.TotalAlloc - before.TotalAlloc) >> 20; used > 400 || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q allocated %d MiB and gave %.200v, want an error that says %q", c.text, used, err, c.want)
		}
	}
}

func TestAMergedKeyIsReplacedWhole(t *testing.T) {
	const scratch = "scratch: &weak {hostDir: /a, mountDir: /a, existingData: Wipe, wipe: {method: Signatures, verify: None}}\n"
	for _, text := range []string{
		"{<<: *weak, existingData: ~, wipe: {verify: Full}}",
		"{WIPE: {}, existingdata: Hold, <<: *weak}",
		"{<<: [{wipe: ~, existingData: Hold}, *weak]}",
	} {
		class := mustParse(t, "storageClassMap", scratch+"secure: "+text).Classes["secure"]
		if class.HostDir != "/a" || class.ExistingData != config.Hold || !class.Wipe.Proves() {
			t.Errorf("%s was read as %+v", text, class)
		}
	}
}

// The YAML library, left to decode these, refuses them or gives other values.
func TestLooseYAMLKeepsItsMeaning(t *testing.T) {
	for text, want := range map[string]map[string]string{
		"<<: {a: b}\n<<: {a: x, c: d}": {"a": "b", "c": "d"},
		"<<:\na: b":                    {"a": "b"},
		"<<: [[{a: b}]]":               {"a": "b"},
		"1: own\n<<: {1: merged}":      {"1": "own"},
		"null: x":                      {"null": "x"},
		utf16(t, "a: b\n\x1a"):         {"a": "b"},
	} {
		if got := mustParse(t, "labelsForPV", text).LabelsForPV; !cmp.Equal(got, want) {
			t.Errorf("%q was read as %v, want %v", text, got, want)
		}
	}
	for _, text := range []string{"<<: &list [{parallel: 2}]\n<<: *list", "PARALLEL: 2\n<<: {parallel: 3}"} {
		if got := mustParse(t, "wiping", text).Wiping.Parallel; *got != 2 {
			t.Errorf("%q gave parallel %d, want 2", text, *got)
		}
	}
}

func TestUpstreamsScriptsStandForNativeMethods(t *testing.T) {
	for fields, want := range map[string]struct {
		method  cleaner.Method
		command string
	}{
		"blockCleanerCommand: [/scripts/shred.sh, 2]":                         {method: cleaner.MethodOverwrite},
		"blockCleanerCommand: [/scripts/shred.sh, 2]\n  wipe: {method: zero}": {method: cleaner.MethodZero},
		"blockCleanerCommand: [/opt/erase, --now]":                            {command: "/opt/erase --now"},
	} {
		settings, command := mustParse(t, "storageClassMap", fast+"  "+fields).Classes["fast"].Cleaning()
		if settings.Method != want.method || strings.Join(command, " ") != want.command {
			t.Errorf("%s gave %+v and %q", fields, settings, command)
		}
	}
}

func TestAMountedConfigMapIsReadThroughItsLinks(t *testing.T) {
	dir := t.TempDir()
	for _, err := range []error{
		os.Mkdir(filepath.Join(dir, "..2030"), 0o755), os.Symlink("..2030", filepath.Join(dir, "..data")),
		os.WriteFile(filepath.Join(dir, "..2030", "storageClassMap"), []byte(fast), 0o644),
		os.Symlink("..data/storageClassMap", filepath.Join(dir, "storageClassMap")),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if cfg, err := config.Load(dir, "/state"); err != nil || len(cfg.Classes) != 1 || len(cfg.Warnings) > 0 {
		t.Errorf("got %+v, %v", cfg, err)
	}
	if err := os.WriteFile(filepath.Join(dir, "big"), make([]byte, config.MaxSize+1), 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := config.Load(dir, "/state"); err == nil || !strings.Contains(err.Error(), "over its limit") {
		t.Errorf("an oversized directory gave %v", err)
	}
}

// Whatever is accepted must be safe to act on.
func FuzzParse(f *testing.F) {
	f.Add("storageClassMap", fast+"  wipe: {method: Overwrite, passes: 2}\n  devices: [{minSize: 1Ti}]\n")
	f.Add("health", "interval: 1s\nthresholds: {}\n")
	f.Add("jobTolerations", "- &a {key: k}\n- *a\n")
	f.Fuzz(func(t *testing.T, key, text string) {
		cfg, err := parse(key, text)
		if err != nil {
			return
		}
		if cfg.Health.Interval <= 0 || cfg.Wiping.Parallel != nil && *cfg.Wiping.Parallel <= 0 {
			t.Errorf("accepted %+v", cfg)
		}
		for _, class := range cfg.SortedClasses() {
			if settings, _ := class.Cleaning(); !filepath.IsAbs(class.HostDir) || class.MountDir == "/" || class.Command()[0] == "" || settings.Validate() != nil {
				t.Errorf("accepted %+v", class)
			}
		}
	})
}
