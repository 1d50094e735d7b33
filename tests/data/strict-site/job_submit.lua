function slurm_job_submit(job, partitions, uid)
  if job.name == "noted" then
    -- A byte that is not UTF-8, and a number that is not the job's.
    slurm.log_user("Caf\233 project: 3 GPU hours are left after job 987654")
  elseif job.name == "unwelcome" then
    slurm.log_user("No new jobs before the maintenance")
    return slurm.ERROR
  end
  return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
  return slurm.SUCCESS
end
