package config

import (
	"strings"
	"testing"
)

func TestPrepareRefusesWhatItCannotKeep(t *testing.T) {
	for fields, want := range map[string]string{
		"prepare: {Stripe: yes, minDisks: 2, partitions: 8, encrypt: true}": "",
		"prepare: {partitions: 129}":                                        "must be from 1 to 128",
		"prepare: {minDisks: 2}":                                            "stripe: true",
		"prepare: {encrypt: true}, existingData: Publish":                   "use Hold or Wipe",
		"prepare: {stripe: true}, wipe: {method: NVMeFormat}":               "use Auto",
		"prepare: {stripe: true}, selector: [{}]":                           "shared disk",
	} {
		_, err := Parse([]File{{Key: "storageClassMap", Text: "a: {hostDir: /a, mountDir: /a, " + fields + "}"}}, "/state")
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", fields, err, want)
		}
	}
}
