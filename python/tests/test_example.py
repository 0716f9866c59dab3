import json
import subprocess

from record_transformers import record


def test_transformers_passes_its_audit(binary, tmp_path):
    record(str(tmp_path / "steps.arrow"), rounds=20)
    audit = subprocess.run([binary, "audit", tmp_path / "steps.arrow", "--json"], capture_output=True, check=True)
    findings = json.loads(audit.stdout)
    assert findings["passed"] and findings["too_few_rounds"] and findings["rounds"] >= 20
