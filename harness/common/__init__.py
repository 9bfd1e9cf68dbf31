"""What every layer uses: errors, safe file writes, masking, and facts about installed code."""
