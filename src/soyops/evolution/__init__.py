"""ESWIM's loop: photos are captured in a field, reviewed by people, and fine-tuned on."""
